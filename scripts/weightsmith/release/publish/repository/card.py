"""README.md of a repository: its GGUF files side by side, and which one to take."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import yaml

from weightsmith.base.errors import readable_size
from weightsmith.records.evaluation import IGNORES_TOOLS
from weightsmith.records.sweep import OPTIMISTIC
from weightsmith.release.choosing.recommendation import recommend
from weightsmith.release.pages.card import (
    CARD,
    CHAT_TASKS,
    app_usage,
    as_text,
    code_block,
    for_readers,
    from_modelfile,
    origin_in_words,
    source_label,
)
from weightsmith.release.pages.figures import COLUMNS, columns_of, shown_figures
from weightsmith.release.publish.repository.gathering import Quant
from weightsmith.release.publish.repository.layout import PLOT, RECORDS, stored_as
from weightsmith.release.publish.repository.ollama import MODELFILE
from weightsmith.release.results.method import GPTQ, IMATRIX
from weightsmith.targets.gguf.format import GGUF

METHOD_NAMES = {GPTQ: "GPTQ", IMATRIX: "importance matrix"}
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
    hub_repository: str | None = None
    """Where the files go to the top of a repository on the Hub, from which Ollama can pull."""


def _size(quant: Quant) -> float:
    return quant.gate.quality["size_bytes"]


def repository_card(quants: Sequence[Quant], names: Collection[str], header: dict[str, object], more: Additions) -> str:
    """Returns the README.md. `names` are the repository's files, and `header` is that of one result's card."""
    recommendation = recommend({quant.record.target: quant.gate for quant in quants})
    choice = next(quant for quant in quants if quant.record.target == recommendation.name)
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
        f"## Which file\n\n**Take {as_text(files[0])}** ({readable_size(_size(choice))}). {recommendation.reason}",
        _table(sorted(quants, key=_size), names),
        f"![Size against quality]({PLOT})" if PLOT in names else "",
        f"## Run it\n\nIn llama.cpp:\n\n{code_block(usage)}",
        # Neither takes a file in shards.
        _apps(choice, files[0], more.hub_repository) if usage.task in CHAT_TASKS and files[0] in choice.files else "",
        IGNORES_TOOLS if choice.gate.ignores_tools else "",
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


def _apps(choice: Quant, file: str, hub_repository: str | None) -> str:
    if hub_repository:
        return app_usage(file, f"ollama run {shlex.quote(f'hf.co/{hub_repository}:{file}')}")
    # A Modelfile looks for its GGUF beside itself.
    copy = f"cp {RECORDS}/{choice.record.target}/{MODELFILE} ."
    return app_usage(file, f"{copy}\n{from_modelfile(choice.record.name)}")


def _table(quants: Sequence[Quant], names: Collection[str]) -> str:
    # The speed says little of the reader's machine.
    keys = [key for key in columns_of(quant.gate for quant in quants) if key != "tokens_per_second"]
    titles = ["file", *(COLUMNS[key].title for key in keys), "calibrated"]
    rows = [titles, ["---"] * len(titles)]
    for quant in quants:
        first, *others = stored_as(next(iter(quant.record.files)), names)
        link = f"[{as_text(first)}]({first})" + (f" and {len(others)} more" if others else "")
        figures = shown_figures(quant.gate)
        # A record of 0.2.0 names no method.
        calibrated = METHOD_NAMES.get(quant.gate.method or "", "yes") if quant.gate.calibrated else "no"
        rows.append([link, *(figures[key] for key in keys), calibrated])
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
    if choice.gate.greedy:
        lines[0] += " “Stays for” is the number of tokens for which a greedy answer is the source's, on average."
    lines.append(f"The evaluation text is {text}.")
    if "source_perplexity" in quality:
        tokens, perplexity = quality["tokens"], quality["source_perplexity"]
        lines[-1] += f" On its {tokens:,.0f} scored tokens the source's perplexity is {perplexity:.2f}."
    if choice.gate.source.lossy:
        lines.append("The source was quantised already, so the figures show only what was lost since.")
    tasks = choice.gate.tasks
    if tasks and tasks.source is not None:
        lines.append(f"The {tasks.scored} tasks are the publisher's. The source gets {tasks.source:.0%} of them right.")
        lines[-1] += " A score has its 95% interval in brackets."
    if tasks and tasks.compared:
        lines.append(
            f"Agreement is how often a file answers exactly as the source does, right or wrong, on {tasks.compared} "
            "prompts of the publisher's."
        )
    calibrations = [note for quant in quants for note in quant.gate.notes if note.startswith("Calibrated on")]
    is_calibrated = any(quant.gate.calibrated for quant in quants)
    plain = "The calibrated files have an importance matrix." if is_calibrated else "No file was calibrated."
    searched = [f"{quant.record.target}: {OPTIMISTIC}" for quant in quants if OPTIMISTIC in quant.gate.notes]
    warnings = [warning for quant in quants for warning in quant.gate.warnings]
    return [*lines, *for_readers([*(calibrations or [plain]), *searched, *warnings])]


def _terms(licence: object, files: Sequence[str]) -> str:
    links = ", ".join(f"[{as_text(name)}]({name})" for name in files)
    sentences = [f"{as_text(licence)}." if licence else "That of its source.", f"See {links}." if files else ""]
    return f"## Licence\n\n{' '.join(sentences).strip()}"
