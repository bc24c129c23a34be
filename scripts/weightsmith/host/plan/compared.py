"""Plans a file for `weightsmith compare`: which format it is, which files it needs, and what is measured of it."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from weightsmith.base.errors import UserError, printable, readable_size
from weightsmith.base.meminfo import read_meminfo
from weightsmith.evaluate.runtimes.serving import projector_among
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.config.addresses import Address, parse_source
from weightsmith.host.config.checking import ModelConfig
from weightsmith.host.files import load_record
from weightsmith.host.locations import work
from weightsmith.host.plan.inputs import local_input, text_input
from weightsmith.host.plan.model_plan import plan_model
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.plan.site import CLUSTER, Site
from weightsmith.host.plan.survey import AnyListing, Survey, input_of, listing_of, survey_source
from weightsmith.host.store.digests import has_digest
from weightsmith.model.gguf.drafting import DRAFT_FILE
from weightsmith.model.gguf.header import read_header
from weightsmith.model.names import CONFIG, GENAI_CONFIG, TOKENIZER
from weightsmith.model.notes import Notes
from weightsmith.records.orders import LocalOrder
from weightsmith.records.provenance import PROVENANCE, Statement
from weightsmith.sources.folder import FolderListing, refuse_placeholders
from weightsmith.sources.layout import ADAPTER_CONFIG, SIDE_FILES
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.weight_sets import INDEX_SUFFIX, WEIGHT_SUFFIXES
from weightsmith.targets.format import Format
from weightsmith.targets.formats import FORMATS
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.hf.format import HF
from weightsmith.targets.mlx.format import MLX
from weightsmith.targets.onnx.format import ONNX
from weightsmith.targets.vllm.format import VLLM

SOURCE_MARKS = "tasks/source_marks"
FILE_ROLES = ("source", "base")
"""The parts that count toward a file's size. An adapter is of no use without its base."""
MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, INDEX_SUFFIX, ".onnx", CONFIG)
ONNX_SIDE_FILES = (CONFIG, GENAI_CONFIG, TOKENIZER, *SIDE_FILES)


@dataclass(frozen=True)
class ComparedFile:
    label: str
    """As the user has named it."""
    format: Format = HF
    """That of a Hugging Face model too, however it is quantised, since that is read as a source is."""
    refusal: str | None = None
    parts: dict[str, str] = field(default_factory=dict)
    """The manifests of all that is measured of it, by their roles."""


@dataclass(frozen=True)
class ComparisonPlan:
    files: dict[str, ComparedFile]
    """By the names of their models, in the user's order."""
    source: str | None = None
    """The name of the model that they are measured against."""
    source_label: str | None = None

    @property
    def manifests(self) -> list[str]:
        """All that the run is to make."""
        return [path for each in self.files.values() for path in each.parts.values()]


def plan_comparison(configs: dict[str, ModelConfig], site: Site) -> tuple[dict[str, PlannedModel], ComparisonPlan]:
    """Plans the source and each file as a model with no target. A file that can't be used is only refused."""
    models, files, source, source_label = {}, {}, None, None
    for name, config in configs.items():
        if config.compared and config.compared.is_source:
            source, source_label = _plan_source(name, config, site), config.compared.label
            models[name] = source
    for name, config in configs.items():
        if config.compared and not config.compared.is_source:
            try:
                format_, survey = _survey_file(config, site, has_source=bool(source))
            except (UserError, OSError) as error:
                files[name] = ComparedFile(config.compared.label, refusal=str(error))
                continue
            if tasks := config.options.eval.tasks:
                survey = replace(survey, inputs=survey.inputs | {"tasks": text_input(tasks, "options.eval.tasks")})
            models[name] = PlannedModel(name, {}, config.options, survey)
            files[name] = ComparedFile(config.compared.label, format_, parts=_parts(models[name], format_, source))
    return models, ComparisonPlan(files, source.name if source else None, source_label)


def _plan_source(name: str, config: ModelConfig, site: Site) -> PlannedModel:
    try:
        normalize = _with_base_if_needed(config, listing_of(parse_source(config.source), online=site.online))
    except UserError as error:
        raise UserError(f"--source: {error}") from None
    model = plan_model(name, replace(config, options=replace(config.options, normalize=normalize)), site, None)
    for refusal in model.refusals.values():
        raise UserError(f"--source: {refusal}")
    return replace(model, targets={})


def _with_base_if_needed(config: ModelConfig, listing: AnyListing) -> NormalizeOptions:
    """One `--base` serves all the adapters of a comparison, and nothing else may have one."""
    return config.options.normalize if ADAPTER_CONFIG in listing.names else replace(config.options.normalize, base=None)


def _parts(model: PlannedModel, format_: Format, source: PlannedModel | None) -> dict[str, str]:
    is_timed = RUNTIMES[format_.runtime].is_timed and not (source and source.survey.embeds)
    wanted = {
        "reading": True,
        "measured": source,
        "timed": is_timed,
        "samples": source and is_timed,
        "long_context": source and model.options.eval.long_context,
        "marks": model.exams,
    }
    parts = {role: work(f"{format_.name}/{role}", model.name) for role, is_wanted in wanted.items() if is_wanted}
    if source and model.exams:
        parts["source_marks"] = work(SOURCE_MARKS, source.name)
    return parts | {role: work(role, model.name) for role in FILE_ROLES if role in model.survey.inputs}


def _survey_file(config: ModelConfig, site: Site, *, has_source: bool) -> tuple[Format, Survey]:
    if config.compared and config.compared.refusal:
        raise UserError(config.compared.refusal)
    address = parse_source(config.source)
    format_, survey = _our_result(address, has_source=has_source) or _anyones_model(address, config, site)
    if format_ is HF:
        return format_, survey
    given = survey.inputs["source"]
    # A cluster's node may be larger.
    if RUNTIMES[format_.runtime].is_timed and site.profile != CLUSTER:
        _refuse_too_large(given.size, RUNTIMES[format_.runtime].title)
    if format_ is GGUF and isinstance(given.order, LocalOrder):
        for path in given.order.paths.values():
            read_header(Path(path))
    # With no layout, since these are run as they are, and not read as a source.
    return format_, Survey({"source": given})


def _refuse_too_large(size: int, runtime: str) -> None:
    if size > (memory := read_meminfo(Path("/"))["MemTotal"]):
        raise UserError(
            f"It is too large for this machine: {runtime.partition(',')[0]} would hold its {readable_size(size)} in "
            f"memory, and there are {readable_size(memory)}. Compare it on a larger machine."
        )


def _our_result(address: Address, *, has_source: bool) -> tuple[Format, Survey] | None:
    """Returns None for any other folder, and for a result that is read like anyone's Hugging Face model."""
    if not isinstance(address, Path) or not (statement := load_record(address / PROVENANCE, Statement)):
        return None
    target = statement.predicate.build_definition.external_parameters.target
    for file in statement.subject:
        if not has_digest(address / file.name, file.digest.sha256):
            raise UserError(f"{file.name} is missing or damaged: it is not the file that was built. Build it again.")
    names = [file.name for file in statement.subject]
    if ggufs := [name for name in names if name.endswith(".gguf")]:
        model = min({*ggufs} - {projector_among(ggufs), DRAFT_FILE})
        return GGUF, Survey({"source": local_input({model: address / model}, Notes())})
    if (format_ := FORMATS.get(target.partition("-")[0])) is None:
        raise UserError(f"{printable(target)} runs only on its GPU. Compare the artifact that it was built from.")
    if format_ is HF or (format_ in (VLLM, MLX) and not has_source):
        return None
    if format_ is not ONNX and not has_source:
        raise UserError(f"{printable(target)} is run with the source's settings, so give --source.")
    return format_, Survey({"source": local_input({name: address / name for name in names}, Notes())})


def _anyones_model(address: Address, config: ModelConfig, site: Site) -> tuple[Format, Survey]:
    listing = listing_of(address, online=site.online)
    # Or a model that happens to lie beside it would be measured under its name.
    if listing.chosen and not listing.chosen.endswith(MODEL_SUFFIXES):
        raise UserError("It is no model's file. Name a GGUF, an ONNX graph, or the folder of a Hugging Face model.")
    if names := _onnx_files(listing):
        if isinstance(listing, FolderListing):
            refuse_placeholders(listing.paths[name] for name in names)
        return ONNX, Survey({"source": input_of(listing, names, Notes())})
    # The other options say how the source is read.
    options = NormalizeOptions(base=_with_base_if_needed(config, listing).base)
    survey = survey_source(config.source, options, online=site.online)
    return GGUF if survey.layouts["source"].kind == "gguf" else HF, survey


def _onnx_files(listing: AnyListing) -> list[str]:
    """Returns a graph with its weights and its tokenizer, or nothing if the listing stands for another format."""
    names = listing.names
    graphs = [name for name in names if name.endswith(".onnx")]
    if listing.chosen in graphs:
        graphs = graphs if GENAI_CONFIG in names else [str(listing.chosen)]
    elif not graphs or any(name.endswith(WEIGHT_SUFFIXES) for name in names):
        return []
    elif len(graphs) > 1 and GENAI_CONFIG not in names:
        raise UserError(f"There are several ONNX graphs here. Name one, such as `{listing.address_of(graphs[0])}`.")
    with_weights = re.compile("|".join(rf"{re.escape(graph)}(?:[._]data.*)?" for graph in graphs))
    return [name for name in names if with_weights.fullmatch(name) or name in ONNX_SIDE_FILES]
