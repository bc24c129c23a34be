"""README.md: a result's model card, as the Hugging Face Hub shows it."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

import yaml

from weightsmith.base.jsonfiles import Json
from weightsmith.engines.builders import BUILDERS, EngineTarget
from weightsmith.host.config.addresses import HUB_ADDRESS, site_of
from weightsmith.host.config.targets import AnyTarget, target_named
from weightsmith.model.companions import is_embedder, is_reranker
from weightsmith.records.evaluation import OWN_CONVERTER, Evaluation
from weightsmith.records.loss import SEVERE
from weightsmith.records.orders import ReleaseOrder
from weightsmith.records.pins import Licence
from weightsmith.records.provenance import Uri
from weightsmith.records.steps import Origin
from weightsmith.release.pages.engine_usage import engine_usage
from weightsmith.release.pages.figures import (
    COLUMNS,
    LEVELS,
    loss_in_words,
    remarks_on,
    scores_in_words,
    shown_figures,
    speed_conditions,
    standing,
)
from weightsmith.release.results.evaluation import SUGGESTION
from weightsmith.targets.format import Target, Usage
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.hf.format import HF

CARD = "README.md"
MODEL_ROLES = ("source", "base")
CHAT_TASKS = ("text-generation", "image-text-to-text")
BUILDERS_ADVICE = re.compile(r"\boptions\.\w| --[a-z]|^Ask for |^Raise their ")
# As the records of 0.2.0 have it.
OLD_TEXT_NOTE = "the user's text"
# An underscore between two letters is no markup, and q4_k_m is easier to read without backslashes.
MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=http):|(?<=https):|(?<=www)\.|^[-+]")


def as_text(value: object) -> str:
    """Returns Markdown that shows a value as it is: on one line, and with no markup, link or HTML."""
    return MARKUP.sub(r"\\\g<0>", re.sub(r"[^\S ]", " ", str(value)).strip())


def for_readers(remarks: Iterable[str]) -> list[str]:
    """Returns remarks as Markdown, less their advice on flags and options, which only the one who builds can follow."""
    sentences = (
        re.split(r"(?<=\.) (?=[A-Z]|options\.)", text.replace(OLD_TEXT_NOTE, "a private text"))
        for text in remarks
        if text != SUGGESTION
    )
    kept = (" ".join(each for each in own if not BUILDERS_ADVICE.search(each)) for own in sentences)
    return [as_text(text) for text in dict.fromkeys(kept) if text]


def from_modelfile(name: str) -> str:
    """Returns the commands that run a model in Ollama, from the Modelfile beside its GGUF."""
    name = shlex.quote(name.lower())
    return f"ollama create {name} -f Modelfile\nollama run {name}"


def app_usage(file: str, ollama: str) -> str:
    """Returns how to run a GGUF in Ollama, with these commands, and in LM Studio."""
    # It would move the file without that flag.
    lm_studio = f"lms import --copy {shlex.quote(file)}"
    return f"In Ollama:\n\n```sh\n{ollama}\n```\n\nIn LM Studio:\n\n```sh\n{lm_studio}\n```"


def licence_files(licences: Mapping[str, Licence]) -> dict[str, str]:
    """Returns the text of each licence file by its name in a result. Those of an adapter's base are renamed."""
    return {
        name if role == "source" else f"{role}-{name}": text
        for role, licence in licences.items()
        for name, text in licence.files.items()
    }


def licence_fields(licences: Mapping[str, Licence]) -> dict[str, str]:
    """Returns the fields of a card's header for the first licence that has a name."""
    for role, licence in licences.items():
        if licence.name:
            is_renamed = role != "source" and licence.link in licence.files
            link = f"{role}-{licence.link}" if is_renamed else licence.link
            fields = {"license": licence.name, "license_name": licence.own_name, "license_link": link}
            return {key: value for key, value in fields.items() if value}
    return {}


def source_label(uri: Uri) -> str:
    """Returns what a page may say of a source: its Hub address, its links' site, or that it was local."""
    if not uri:
        return "local files"
    return uri if isinstance(uri, str) else f"files at {site_of(uri[0])}"


def origin_in_words(uris: Mapping[str, Uri]) -> str:
    """Returns Markdown that names the source, and any base that it was merged into."""
    return ", merged into ".join(as_text(source_label(uris[role])) for role in MODEL_ROLES if role in uris)


def code_block(usage: Usage) -> str:
    """Returns a format's example as a fenced block of Markdown."""
    return f"```{usage.language}\n{usage.code}\n```"


def model_card(
    order: ReleaseOrder,
    files: Sequence[str],
    sources: Mapping[str, Origin],
    gate: Evaluation,
    engine: Json | None = None,
) -> str:
    """Returns a result's README.md: its origin, how to run it, its quality and its licence. Takes any engine.json."""
    target = target_named(order.target)
    uris = {role: sources[role].uri for role in MODEL_ROLES if role in sources}
    licence = licence_fields(order.licences)
    if isinstance(target, Target):
        usage = _usage(target, files, sources)
        task, how = usage.task, code_block(usage)
        if target.format is GGUF and task in CHAT_TASKS:
            how = f"In llama.cpp:\n\n{how}\n\n{app_usage(files[0], from_modelfile(order.name))}"
    else:
        task, how = Usage.task, engine_usage(BUILDERS[str(order.builder)], order.name, engine or {})
    converter = "" if gate.converter == OWN_CONVERTER else f", with {as_text(gate.converter)}"
    sections = [
        _header(target, uris, licence, task),
        f"# {as_text(order.name)}, {target.name}",
        f"Converted by Weightsmith from {origin_in_words(uris)}{converter}.",
        f"## Run it\n\n{how}",
        *_quality(gate),
        "## Check it\n\n`eval.json` has every check, and `provenance.json` the recipe. With these files in `FOLDER`:",
        "```sh\nweightsmith verify FOLDER\nweightsmith reproduce FOLDER --measure\n```",
        _terms(licence.get("license_name") or licence.get("license"), list(licence_files(order.licences))),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _usage(target: Target, files: Sequence[str], sources: Mapping[str, Origin]) -> Usage:
    if target.format.reranker_usage and any(is_reranker(origin.files) for origin in sources.values()):
        return target.format.reranker_usage(files)
    if target.format.embedder_usage and any(is_embedder(origin.files) for origin in sources.values()):
        return target.format.embedder_usage(files)
    return target.format.usage(target.kind, files)


def _header(target: AnyTarget, uris: Mapping[str, Uri], licence: Mapping[str, str], task: str) -> str:
    repositories = [match[1] for uri in uris.values() if (match := HUB_ADDRESS.fullmatch(str(uri)))]
    format_name = "engine" if isinstance(target, EngineTarget) else target.format.name
    relation = None
    if "base" in uris:
        relation = "merge"
    elif format_name != HF.name:
        relation = "quantized"
    fields = {
        "base_model": repositories,
        "base_model_relation": relation if repositories else None,
        **licence,
        "pipeline_tag": task,
        "tags": ["weightsmith", format_name],
    }
    return f"---\n{yaml.safe_dump({key: value for key, value in fields.items() if value})}---"


def _quality(gate: Evaluation) -> list[str]:
    figures = {COLUMNS[key].title: text for key, text in shown_figures(gate).items() if text}
    remarks = [*scores_in_words(gate), *remarks_on(gate), *(note.text for note in gate.source.notes)]
    hardware = f" The speed was measured {as_text(speed_conditions(gate.speed))}." if gate.speed else ""
    against = "Figures are against the source, run in float32."
    interval = " A score has its 95% interval in brackets." if gate.tasks else ""
    loss = (
        f"**{loss_in_words(gate)} Try it first, or take a file with more bits.**"
        if gate.loss == SEVERE
        else loss_in_words(gate)
    )
    return [
        f"## Quality\n\n{LEVELS[standing(gate)]} {loss} {against}{interval}{hardware}",
        "\n".join(f"| {' | '.join(row)} |" for row in (figures, ["---"] * len(figures), figures.values())),
        "\n".join(f"- {remark}" for remark in for_readers(remarks)),
    ]


def _terms(licence: str | None, files: Sequence[str]) -> str:
    named = f", {as_text(licence)}" if licence else ""
    links = ", ".join(f"[{name}]({name})" for name in files)
    texts = f"See {links}." if files else "The source came with no licence file."
    return f"## Licence\n\nThat of its source{named}. {texts}"
