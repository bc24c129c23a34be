"""README.md of a repository: its GGUF files side by side, and which one to take."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import yaml

from weightsmith.base.errors import readable_size
from weightsmith.records.loss import NOTICEABLE, SEVERE, main_figure
from weightsmith.release.pages.card import CARD, as_text, code_block, origin_in_words, source_label
from weightsmith.release.pages.figures import COLUMNS, loss_in_words, shown_figures
from weightsmith.release.publish.repository.gathering import Quant
from weightsmith.release.publish.repository.layout import PLOT, RECORDS, stored_as
from weightsmith.release.results.method import GPTQ, IMATRIX
from weightsmith.targets.gguf.format import GGUF

METHOD_NAMES = {GPTQ: "GPTQ", IMATRIX: "importance matrix"}
SHOWN = ("size_bytes", "bits_per_weight", "loss", "mean_kl", "top1_agreement", "perplexity")
TASK_COLUMNS = {"task_score": "tasks right", "task_agreement": "agreement"}
MOST_TASK_DROP = 0.05
SMALL_LOSS = "whose loss of quality is at most small"
FIGURES = (
    "Each file was run in llama.cpp and compared with the source model in float32. The mean KL divergence says how far "
    "its predictions are from the source's, and 0 is the same. Top-1 is how often both pick the same next token."
)


@dataclass(frozen=True)
class Additions:
    """What the publisher says, and no record."""

    text: str
    licence: str | None
    base_model: str | None


def recommended(quants: Sequence[Quant]) -> tuple[Quant, str]:
    """Returns the smallest quant that is good enough, or else the closest one, with the reason."""
    good = [quant for quant in quants if quant.gate.loss not in (NOTICEABLE, SEVERE) and _keeps_up_on_tasks(quant)]
    if good:
        choice = min(good, key=_size)
        scores, is_lossy = choice.gate.tasks, choice.gate.source.lossy
        loss = "that is close to its source, which was quantised already" if is_lossy else SMALL_LOSS
        tasks = ""
        if scores and scores.source and scores.artifact:
            tasks = ", and that does the tasks about as well as the source"
        elif scores and scores.agreement:
            tasks = ", and that nearly always answers the tasks as the source does"
        return choice, f"It is the smallest file {loss}{tasks}."
    best = min(quants, key=_distance)
    return best, f"It is the closest to the source, but try it on your task first. {loss_in_words(best.gate)}"


def _keeps_up_on_tasks(quant: Quant) -> bool:
    """By each of its two scores, since many easy rows of one kind could hide the loss on the other."""
    if (scores := quant.gate.tasks) is None:
        return True
    drops = [] if scores.agreement is None else [1 - scores.agreement]
    if scores.source and scores.artifact is not None:
        drops.append(scores.source - scores.artifact if scores.artifact else 1)
    return all(round(drop, 9) <= MOST_TASK_DROP for drop in drops)


def _distance(quant: Quant) -> float:
    figure = main_figure(quant.gate.quality)[0]
    return quant.gate.quality.get(figure, 0) * (-1 if figure == "mean_cosine" else 1)


def _size(quant: Quant) -> float:
    return quant.gate.quality["size_bytes"]


def repository_card(quants: Sequence[Quant], names: Collection[str], header: dict[str, object], more: Additions) -> str:
    """Returns the README.md. `names` are the repository's files, and `header` is that of one result's card."""
    choice, reason = recommended(quants)
    files = [stored_as(name, names)[0] for name in choice.record.files]
    embeds = "mean_cosine" in choice.gate.quality
    usage = GGUF.embedder_usage(files) if embeds and GGUF.embedder_usage else GGUF.usage("", files)
    if GGUF.reranker_usage and "mean_log_odds_error" in choice.gate.quality:
        usage = GGUF.reranker_usage(files)
    stated = {"license": more.licence, "base_model": more.base_model and [more.base_model]}
    if more.licence and more.licence != header.get("license"):
        header = {key: value for key, value in header.items() if not key.startswith("license_")}
    header = header | {key: value for key, value in stated.items() if value}
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {as_text(choice.record.name)}, GGUF",
        f"Converted by Weightsmith from {origin_in_words(choice.record.sources)}.",
        more.text.strip(),
        f"## Which file\n\n**Take {as_text(files[0])}** ({readable_size(_size(choice))}). {reason}",
        _table(sorted(quants, key=_size), names),
        f"![Size against loss of quality]({PLOT})" if PLOT in names else "",
        f"## Run it\n\n{code_block(usage)}",
        *(as_text(note) for note in choice.gate.notes if note.startswith("Ollama ")),
        _prompt_format(choice.gate.prompt_format),
        "## How it was made and measured\n\n" + "\n".join(f"- {line}" for line in _method(quants, choice)),
        f"## Check it\n\n`{RECORDS}/` has each file's checks and recipe. Download it with the file into `FOLDER`:",
        f"```sh\nweightsmith verify FOLDER\nweightsmith reproduce FOLDER/{shlex.quote(files[0])} --measure\n```",
        _terms(
            header.get("license_name") or header.get("license"),
            [name for name in choice.record.beside if name in names and name != CARD],
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _table(quants: Sequence[Quant], names: Collection[str]) -> str:
    keys = [key for key in SHOWN if any(shown_figures(quant.gate)[key] for quant in quants)]
    scores = [key for key in TASK_COLUMNS if all(key in quant.gate.quality for quant in quants)]
    titles = ["file", *(COLUMNS[key].title for key in keys), *(TASK_COLUMNS[key] for key in scores), "calibrated"]
    rows = [titles, ["---"] * len(titles)]
    for quant in quants:
        first, *others = stored_as(next(iter(quant.record.files)), names)
        link = f"[{as_text(first)}]({first})" + (f" and {len(others)} more" if others else "")
        tasks = [f"{quant.gate.quality[key]:.0%}" for key in scores]
        figures = shown_figures(quant.gate)
        # A record of 0.2.0 names no method.
        calibrated = METHOD_NAMES.get(quant.gate.method or "", "yes") if quant.gate.calibrated else "no"
        rows.append([link, *(figures[key] for key in keys), *tasks, calibrated])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _prompt_format(text: str | None) -> str:
    if not text:
        return ""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"## Prompt format\n\nllama.cpp applies it by itself in a chat.\n\n{fence}text\n{text}\n{fence}"


def _method(quants: Sequence[Quant], choice: Quant) -> list[str]:
    quality, sources = choice.gate.quality, choice.record.sources
    text = "Weightsmith's built-in text: prose, chats, code, maths and several languages"
    if "text" in sources:
        text = as_text(source_label(sources["text"])) if sources["text"] else "a text of the publisher's"
    output = "scores" if "mean_log_odds_error" in quality else "vectors"
    lines = [FIGURES if "mean_kl" in quality else f"Each file's {output} were compared with the source's in float32."]
    lines.append(f"The evaluation text is {text}.")
    if "source_perplexity" in quality:
        tokens, perplexity = quality["tokens"], quality["source_perplexity"]
        lines[-1] += f" On its {tokens:,.0f} scored tokens the source's perplexity is {perplexity:.2f}."
    if choice.gate.source.lossy:
        lines.append("The source was quantised already, so the figures show only what was lost since.")
    tasks = choice.gate.tasks
    if tasks and tasks.source is not None:
        lines.append(f"The {tasks.scored} tasks are the publisher's. The source gets {tasks.source:.0%} of them right.")
    if tasks and tasks.compared:
        lines.append(
            f"Agreement is how often a file answers exactly as the source does, right or wrong, on {tasks.compared} "
            "prompts of the publisher's."
        )
    calibrations = [note for quant in quants for note in quant.gate.notes if note.startswith("Calibrated on")]
    is_calibrated = any(quant.gate.calibrated for quant in quants)
    plain = "The calibrated files have an importance matrix." if is_calibrated else "No file was calibrated."
    lines += map(as_text, dict.fromkeys(calibrations or [plain]))
    return [*lines, *map(as_text, dict.fromkeys(warning for quant in quants for warning in quant.gate.warnings))]


def _terms(licence: object, files: Sequence[str]) -> str:
    links = ", ".join(f"[{as_text(name)}]({name})" for name in files)
    sentences = [f"{as_text(licence)}." if licence else "That of its source.", f"See {links}." if files else ""]
    return f"## Licence\n\n{' '.join(sentences).strip()}"
