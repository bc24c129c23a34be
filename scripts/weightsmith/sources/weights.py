"""Holds a source's tensors against its spec: each one there, of the right shape, and no other."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from weightsmith.base.errors import UserError, listing
from weightsmith.model.checkpoint import AnyModel, main_dtype
from weightsmith.model.description import Description
from weightsmith.model.misnamed import under_other_names
from weightsmith.model.names import CONFIG, EMBEDDING, HEAD, Shape
from weightsmith.model.native import Model
from weightsmith.model.notes import Notes
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import BF16, F16, F32, Tensor, cast, same_values
from weightsmith.sources.meta.tensors import META_EMBEDDING, from_meta
from weightsmith.sources.mlx.layout import without_mlx_layout
from weightsmith.sources.names import canonical_name, foreign_naming, renamed
from weightsmith.sources.quantized.methods import GPTQ
from weightsmith.sources.source import Source

ANY_EMBEDDING = re.compile(r"(.*\.)?(embed_tokens|embed_in|wte|(word_|tok_)?embeddings)\.weight")
REMEDY = "Check that these files belong together, and that none is missing."


def with_canonical_names(tensors: Mapping[str, Tensor], spec: Description, notes: Notes) -> dict[str, Tensor]:
    """Returns a Hugging Face source's tensors, less what a trainer, Meta or MLX has made of their names and layout."""
    if not isinstance(spec, Spec):
        return without_mlx_layout(renamed(tensors, foreign_naming(tensors, spec.config), notes), spec.config, notes)
    return from_meta(tensors, spec) if META_EMBEDDING in tensors else renamed(tensors, canonical_name, notes)


def fit_weights(model: AnyModel, source: Source) -> AnyModel:
    """Returns the model with the vocabulary that its tensors show. A family's are all checked against its spec too."""
    if not isinstance(model.spec, Spec):
        return _fit_vocabulary(model, source)
    tensors = dict(model.tensors)
    spec = _settle_vocabulary(_settle_head(model.spec, tensors, source), tensors, source)
    shapes = spec.shapes()
    if GPTQ in (model.dequantized_from or ""):
        _drop_empty_biases(tensors, shapes, source.notes)
    require_shapes(tensors, shapes, spec.model_type, source)
    fitted = replace(model, spec=spec, tensors=_in_one_dtype({name: tensors[name] for name in shapes}, source))
    return Model(**vars(fitted))


def _drop_empty_biases(tensors: dict[str, Tensor], shapes: Mapping[str, Shape], notes: Notes) -> None:
    """AutoGPTQ once gave every layer a bias."""
    extra = [name for name in tensors if name not in shapes and name.endswith(".bias")]
    if empty := [name for name in extra if not tensors[name].whole().any()]:
        notes.repaired(f"{len(empty)} biases of zeros are left out, since the model has none there.")
    for name in empty:
        del tensors[name]


def _fit_vocabulary(model: AnyModel, source: Source) -> AnyModel:
    """Without a spec only the embedding is known. The gate finds what is missing, through transformers."""
    rows = [tensor.shape[0] for name, tensor in model.tensors.items() if ANY_EMBEDDING.fullmatch(name)]
    if not (size := rows[0] if len(rows) == 1 else model.spec.vocab_size):
        raise UserError(f"{CONFIG} has no `vocab_size`, and no tensor is known as the embedding. Correct the file.")
    if not model.embeds:
        source.notes.inferred(
            f"`{model.spec.model_type}` is none of Weightsmith's families, so its tensors stay as they are."
        )
    return replace(model, spec=replace(model.spec, vocab_size=size))


def require_shapes(tensors: Mapping[str, Tensor], shapes: Mapping[str, Shape], family: str, source: Source) -> None:
    """Refuses tensors that are missing, unexpected, of another shape, or not floats."""
    files = listing(source.layout.weights, 2)
    missing, strange = (
        [name for name in shapes if name not in tensors],
        [name for name in tensors if name not in shapes],
    )
    if missing and strange:
        raise UserError(f"{files}: {under_other_names(missing, strange)}")
    if missing:
        untied = " The config does not tie it; if it should, set tie_word_embeddings." if missing == [HEAD] else ""
        raise UserError(f"{files}: {listing(missing)} is missing.{untied} Download the model again, or save it whole.")
    if extra := [tensors[name].origin for name in strange]:
        raise UserError(f"{listing(extra, 3)}: not part of a {family} model of these settings. {REMEDY}")
    for name, shape in shapes.items():
        tensor = tensors[name]
        if tensor.shape != shape:
            raise UserError(
                f"{tensor.origin} has the shape {list(tensor.shape)}, but the settings make it {list(shape)}. {REMEDY}"
            )
        if tensor.dtype not in (F32, F16, BF16):
            raise UserError(f"{tensor.origin} has the type {tensor.dtype}. Use float32, float16 or bfloat16.")


def head_is_embedding(tensors: dict[str, Tensor], source: Source) -> bool:
    """Returns whether the head has the embedding's values. With headers alone, only shared storage counts."""
    head, embedding = tensors[HEAD], tensors[EMBEDDING]
    return head.read is embedding.read or (not source.headers_only and same_values(head, embedding))


def _settle_head(spec: Spec, tensors: dict[str, Tensor], source: Source) -> Spec:
    """The values decide whether the head is tied, so that equal weights give equal files."""
    if spec.tied and HEAD in tensors and EMBEDDING not in tensors:
        source.notes.repaired("The tied embedding was saved under the head's name alone.")
        tensors[EMBEDDING] = tensors.pop(HEAD)
    if HEAD not in tensors or EMBEDDING not in tensors:
        return spec
    if tied := head_is_embedding(tensors, source):
        del tensors[HEAD]
        source.notes.repaired("The head equals the embedding, so it is stored once and tied.")
    elif spec.tied and source.headers_only:
        source.notes.inferred(
            "The config ties the head, but one is stored. It stays tied only if the values are equal."
        )
    elif spec.tied:
        source.notes.repaired("The config ties the head, but it differs from the embedding. Both are kept, untied.")
    return replace(spec, tied=tied)


def _settle_vocabulary(spec: Spec, tensors: dict[str, Tensor], source: Source) -> Spec:
    rows = tensors[EMBEDDING].shape[0] if EMBEDDING in tensors else spec.vocab_size
    if rows != spec.vocab_size:
        source.notes.repaired(f"The vocabulary has the embedding's {rows} rows, and not the stated {spec.vocab_size}.")
    return replace(spec, vocab_size=rows)


def _in_one_dtype(tensors: dict[str, Tensor], source: Source) -> dict[str, Tensor]:
    """GGUF and some trainers widen the norms. Equal weights should give equal files all the same."""
    dtype = main_dtype(tensors)
    others = {name: cast(tensor, dtype) for name, tensor in tensors.items() if tensor.dtype != dtype}
    if others:
        source.notes.repaired(f"{len(others)} tensors of another type become {dtype}, each only if that is exact.")
    with np.errstate(over="ignore"):
        exact = [name for name in others if not source.headers_only and same_values(others[name], tensors[name])]
    return tensors | {name: others[name] for name in exact}
