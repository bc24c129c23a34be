"""How much of its source's quality an artifact has lost, in a word. docs/gate.md gives the reasons for the limits."""

from weightsmith.records.verdict import Figures

NOTICEABLE, SEVERE = "noticeable", "severe"
SEVERE_WARNING = "SEVERE LOSS"
# The mean KL divergence below which each grade holds.
LIMITS = {"negligible": 0.01, "small": 0.1, NOTICEABLE: 0.5}


def grade_loss(quality: Figures) -> str | None:
    if "mean_kl" not in quality:
        return None
    return next((grade for grade, limit in LIMITS.items() if quality["mean_kl"] < limit), SEVERE)


def severe_loss_warning(target: str, quality: Figures) -> str:
    agreement = quality.get("top1_agreement")
    choices = "" if agreement is None else f", and it picks the source's next token only {agreement:.0%} of the time"
    return (
        f"{SEVERE_WARNING}: {target} has a mean KL of {quality['mean_kl']:.2g} from its source{choices}. "
        "The conversion is right, but expect wrong answers or gibberish. Ask for a target with more bits, such as "
        "gguf-q4_k_m or an 8-bit one, or pass --calibrate, or for a GGUF give options.gguf.imatrix a text. "
        "options.eval.max_kl makes such a build fail."
    )
