"""How much of its source's quality an artifact has lost, in a word. docs/gate.md gives the reasons for the limits."""

from weightsmith.records.verdict import Figures

NOTICEABLE, SEVERE, UNKNOWN = "noticeable", "severe", "unknown"
SEVERE_WARNING = "SEVERE LOSS"
# The mean KL divergence below which each grade holds.
LIMITS = {"negligible": 0.01, "small": 0.1, NOTICEABLE: 0.5}
# For an embedding model, the mean cosine to the source above which it does.
COSINE_LIMITS = {"negligible": 0.999, "small": 0.99, NOTICEABLE: 0.95}
# For a reranker, the mean error in a score's log-odds below which it does. A score moves by at most a quarter of that.
LOG_ODDS_LIMITS = {"negligible": 0.1, "small": 0.4, NOTICEABLE: 1.0}


def main_figure(quality: Figures) -> tuple[str, str]:
    """Returns the key of the mean that the grade goes by, and what it is called."""
    names = {"mean_cosine": "cosine", "mean_log_odds_error": "log-odds error"}
    return next(((key, name) for key, name in names.items() if key in quality), ("mean_kl", "KL"))


def grade_loss(quality: Figures, *, quantized_source: bool = False) -> str | None:
    """Returns the loss in a word, or None if nothing was measured.

    Against a quantised source the figures leave out what that had lost, so they can show only a large loss.
    """
    grade = _grade(quality)
    return UNKNOWN if quantized_source and grade not in (None, NOTICEABLE, SEVERE) else grade


def _grade(quality: Figures) -> str | None:
    if "mean_cosine" in quality:
        return next((grade for grade, limit in COSINE_LIMITS.items() if quality["mean_cosine"] > limit), SEVERE)
    if (error := quality.get("mean_log_odds_error")) is not None:
        return next((grade for grade, limit in LOG_ODDS_LIMITS.items() if error < limit), SEVERE)
    if "mean_kl" not in quality:
        return None
    return next((grade for grade, limit in LIMITS.items() if quality["mean_kl"] < limit), SEVERE)


def distance_in_words(quality: Figures) -> str:
    """Returns the main figure as a phrase that completes "It has"."""
    if "mean_cosine" in quality:
        return f"a mean cosine of {quality['mean_cosine']:.6f} to its source"
    if "mean_log_odds_error" in quality:
        return f"a mean log-odds error of {quality['mean_log_odds_error']:.2g} against its source"
    return f"a mean KL of {quality['mean_kl']:.2g} from its source"


def severe_loss_warning(target: str, quality: Figures, *, is_calibrated: bool) -> str:
    """Returns the warning for an artifact that is converted rightly but ruined, with what to do instead."""
    if "mean_kl" not in quality:
        return f"{SEVERE_WARNING}: {target} has {distance_in_words(quality)}. Ask for a target with more bits."
    agreement = quality.get("top1_agreement")
    choices = "" if agreement is None else f", and it picks the source's next token only {agreement:.0%} of the time"
    calibration = "" if is_calibrated else ", or pass --calibrate, or for a GGUF give options.gguf.imatrix a text"
    return (
        f"{SEVERE_WARNING}: {target} has {distance_in_words(quality)}{choices}. "
        "The conversion is right, but expect wrong answers or gibberish. Ask for a target with more bits, such as "
        f"gguf-q4_k_m or an 8-bit one{calibration}. options.eval.max_kl makes such a build fail."
    )
