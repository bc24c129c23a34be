"""A foreign model's source. Normalize may rename and drop its tensors and undo MLX's layout, and nothing else."""

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.libraries import Loaders, check_equal_tensors, file_loaders
from weightsmith.evaluate.formats.hf.mlx import out_of_mlx_layout
from weightsmith.evaluate.metrics.scores import SAME_MODEL_LOG_ODDS, worst_error
from weightsmith.evaluate.metrics.vectors import SAME_MODEL_COSINE, cosines
from weightsmith.evaluate.reference.embedder import pooled_vector
from weightsmith.evaluate.reference.expected import read_vectors
from weightsmith.evaluate.reference.reranker import yes_and_no
from weightsmith.model.foreign import has_projector
from weightsmith.model.names import CONFIG
from weightsmith.records.verdict import NO_REFERENCE
from weightsmith.running.loading import model_class, read_config
from weightsmith.running.runner import Runner
from weightsmith.sources.names import foreign_naming
from weightsmith.sources.quantized.methods import COMPRESSED, FP8, read_quantization
from weightsmith.sources.source import Source


def check_foreign(case: Case, source: Source, loaders: Loaders) -> None:
    config = case.model.spec.config
    mended = foreign_naming(loaders, config)
    is_renamed = any(mended(name) != name for name in loaders)
    loaders = {mended(name): load for name, load in loaders.items()}
    rearranged = out_of_mlx_layout(loaders, config)
    check_equal_tensors(case.inputs / "checkpoint", rearranged or loaders)
    undone = ", once MLX's layout is undone. transformers can't read the source itself" if rearranged else ""
    case.verdict.passed("tensors", f"All {len(case.model.tensors)} equal the source's{undone}.")
    if not has_reference(case) or rearranged or _is_beyond_transformers(source, loaders):
        return
    try:
        runner = _load(case, source)
    except UserError as error:
        cause = "Its tensors have other names." if is_renamed else f"As it is: {error}"
        case.verdict.warn("logits", f"transformers reads this source only once it is repaired. {cause}")
        return
    if case.model.ranks:
        chances = yes_and_no(runner, case.model, case.expected.windows[0].ids)
        gap = worst_error(read_vectors(case.inputs / "reference")[:1], chances[None])
        detail = f"In transformers the source's log-odds are {gap:.2g} away; the limit is {SAME_MODEL_LOG_ODDS}."
        case.verdict.require("scores", gap <= SAME_MODEL_LOG_ODDS, detail)
        return
    if case.model.embeds:
        found = pooled_vector(runner, case.expected.windows[0].ids, case.model.pooling)
        cosine = cosines(read_vectors(case.inputs / "reference")[:1], found[None])[0]
        detail = f"The cosine to the source in transformers is {cosine:.7f}; the limit is {SAME_MODEL_COSINE}."
        case.verdict.require("embeddings", cosine >= SAME_MODEL_COSINE, detail)
        return
    case.compare_logits(runner.logits, "transformers")
    if runner.unexpected:
        case.verdict.warn("tensors", f"transformers does not load {listing(runner.unexpected, 3)}.")


def _is_beyond_transformers(source: Source, loaders: Loaders) -> bool:
    """It dequantises only what a config names, and of that only two methods. It would load FP8 without its scales."""
    method = read_quantization(read_json(source.folder / CONFIG)).method
    if method is None:
        return any(name.endswith((".weight_scale", ".weight_scale_inv", ".qweight")) for name in loaders)
    return method not in (COMPRESSED, FP8)


def _load(case: Case, source: Source) -> Runner:
    """With the source's own names, config and quantisation."""
    model = case.model
    kind = model_class(model.spec.model_type, embeds=model.embeds and not model.ranks, sees=has_projector(model))
    weights = {name: load for path in source.weight_files for name, load in file_loaders(path).items()}
    return Runner(read_config(source.folder, kind), weights, kind=kind)


def has_reference(case: Case) -> bool:
    """Says so in the verdict where there is none."""
    if not case.expected.has_reference:
        case.verdict.level = NO_REFERENCE
        case.verdict.warn(
            "reference",
            f"transformers has no `{case.model.spec.model_type}` model, and the model's own code is never run. "
            "So there is no reference for the logits, and the result does not count as passed.",
        )
    return case.expected.has_reference
