"""A Hugging Face source as transformers reads and runs it."""

from typing import Any

import transformers

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.settings import check_settings
from weightsmith.evaluate.formats.hf.chat import check_stop_ids, check_templates
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.identity import differing_settings, family_reads_alike
from weightsmith.evaluate.formats.hf.meta import check_meta_logits
from weightsmith.evaluate.formats.hf.tokens import check_token_ids
from weightsmith.evaluate.formats.hf.weights import (
    Loaders,
    check_equal_tensors,
    file_loaders,
    out_of_mlx_layout,
    with_float_weights,
)
from weightsmith.evaluate.metrics.scores import SAME_MODEL_LOG_ODDS, worst_error
from weightsmith.evaluate.metrics.vectors import SAME_MODEL_COSINE, cosines, pooled_vector
from weightsmith.evaluate.reference.expected import read_vectors
from weightsmith.evaluate.reference.reranker import yes_and_no
from weightsmith.evaluate.reference.settings import family_settings
from weightsmith.model.checkpoint import VISION_FOLDER
from weightsmith.model.foreign import has_projector
from weightsmith.model.names import CONFIG, EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.running.loading import model_class, read_config
from weightsmith.running.runner import Runner
from weightsmith.running.weights import checkpoint_loaders, is_same_tensor
from weightsmith.sources.architecture import language_config, without_absent_vision
from weightsmith.sources.meta.tensors import META_EMBEDDING
from weightsmith.sources.minicpmv import LANGUAGE_PREFIX
from weightsmith.sources.names import canonical_name, foreign_naming, without_wrappers
from weightsmith.sources.quantized.methods import COMPRESSED, FP8, read_quantization
from weightsmith.sources.source import Source


def check_huggingface(case: Case, source: Source) -> None:
    """Checks the weights, token ids, chat templates and stop ids against a Hugging Face source's."""
    loaders = {name: load for path in source.weight_files for name, load in file_loaders(path).items()}
    loaders = with_float_weights(loaders, read_quantization(read_json(source.folder / CONFIG)))
    if case.model.vision:
        loaders = {without_wrappers(name).removeprefix(LANGUAGE_PREFIX): load for name, load in loaders.items()}
        check_equal_tensors(case.inputs / "checkpoint" / VISION_FOLDER, loaders)
        case.verdict.passed("vision tensors", f"All {len(case.model.vision.tensors)} equal the source's.")
    check_model = _check_rewritten if isinstance(case.model, Model) else _check_passed_on
    check_model(case, source, loaders)
    check_token_ids(case, source.folder)
    if not case.model.embeds:
        check_templates(case, source.folder)
        check_stop_ids(case, [source.folder], only_these=True)


def _check_rewritten(case: Case, source: Source, loaders: Loaders) -> None:
    """Normalize writes a family's config anew, so its settings are compared too."""
    has_meta_names, stored_names = META_EMBEDDING in loaders, list(loaders)
    loaders = {canonical_name(name): load for name, load in loaders.items()}
    if EMBEDDING not in loaders:
        loaders[EMBEDDING] = loaders[HEAD]
    config = _config(case, source, stored_names)
    # The tensors decide these two, and the notes say where the config disagreed.
    config.tie_word_embeddings, config.vocab_size = HEAD not in loaders, case.model.spec.vocab_size
    config.pad_token_id = None
    check_settings(family_settings(config), case.expected.settings, case.verdict)
    if has_meta_names:
        check_meta_logits(case, source)
    elif _is_listed(case, loaders) and family_reads_alike(config, read_config(case.inputs / "checkpoint")):
        case.pass_as_identical()
    else:
        case.compare_logits(Runner(config, loaders).logits, "transformers")


def _is_listed(case: Case, loaders: Loaders) -> bool:
    """Tells whether the checkpoint's tensors are just the source's own, where they lie in its files."""
    own = checkpoint_loaders(case.inputs / "checkpoint")
    return own.keys() == loaders.keys() and all(is_same_tensor(own[name], loaders[name]) for name in own)


def _config(case: Case, source: Source, names: list[str]) -> Any:
    stated = language_config(without_absent_vision(read_json(source.folder / CONFIG), names), source.notes)
    try:
        config = transformers.AutoConfig.for_model(**{k: v for k, v in stated.items() if k != "quantization_config"})
        family_settings(config)
    # Its validation raises many kinds.
    except Exception as error:
        fault = " ".join(str(error).split())[:200]
        case.verdict.warn(
            "config", f"transformers can't read the source's config, so the repaired one is used: {fault}"
        )
        return read_config(case.inputs / "checkpoint")
    return config


def _check_passed_on(case: Case, source: Source, loaders: Loaders) -> None:
    """Normalize may have renamed and dropped tensors and undone MLX's layout, and nothing else."""
    config = case.model.spec.config
    mended = foreign_naming(loaders, config)
    is_renamed = any(mended(name) != name for name in loaders)
    loaders = {mended(name): load for name, load in loaders.items()}
    rearranged = out_of_mlx_layout(loaders, config)
    check_equal_tensors(case.inputs / "checkpoint", rearranged or loaders)
    undone = ", once MLX's layout is undone. transformers can't read the source itself" if rearranged else ""
    case.verdict.passed("tensors", f"All {len(case.model.tensors)} equal the source's{undone}.")
    if not case.confirm_reference() or rearranged or _is_beyond_transformers(source, loaders):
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
    kind = type(runner.module)
    configs = (read_config(folder, kind) for folder in (source.folder, case.inputs / "checkpoint"))
    # The values of all the checkpoint's tensors have been found equal.
    if runner.weights.keys() == case.model.tensors.keys() and not is_renamed and not differing_settings(*configs):
        case.pass_as_identical()
    else:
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
