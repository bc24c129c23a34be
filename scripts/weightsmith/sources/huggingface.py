"""A Hugging Face folder as a source."""

from dataclasses import replace
from typing import Any

from weightsmith.base.jsonfiles import read_json
from weightsmith.model.checkpoint import DEQUANTIZED_FROM, AnyModel
from weightsmith.model.companions import PROCESSOR_FILES
from weightsmith.model.description import Description, with_plain_floats
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.native import Model
from weightsmith.model.spec import Spec
from weightsmith.sources.architecture import is_minicpmv, read_architecture
from weightsmith.sources.embedder import read_embedder_files
from weightsmith.sources.generation import read_generation
from weightsmith.sources.lone_decoder import without_absent_vision
from weightsmith.sources.meta.tensors import META_EMBEDDING, from_meta
from weightsmith.sources.minicpmv import split_off_vision
from weightsmith.sources.mlx.layout import without_mlx_layout
from weightsmith.sources.names import canonical_name, foreign_naming, renamed, without_buffers, without_wrappers
from weightsmith.sources.purpose import refuse_other_heads
from weightsmith.sources.quantized.methods import MLX, MLX_KEY, read_quantization
from weightsmith.sources.quantized.reading import dequantized
from weightsmith.sources.reranker import read_reranker_files
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer.files import named_tokens, read_tokenizer
from weightsmith.sources.weight_files import read_weight_files


def read_huggingface(source: Source) -> AnyModel:
    notes, config = source.notes, read_json(source.folder / CONFIG)
    quantization = read_quantization(config)
    if quantization.method == MLX:
        del config[MLX_KEY]
    stored = read_weight_files(source)
    embeds, ranks, vision = source.layout.embeds, source.layout.ranks, None
    spec = read_architecture(without_absent_vision(config, stored), notes, embeds=embeds, ranks=ranks)
    tensors, rounded_to = dequantized(without_buffers(stored, notes), quantization, spec, notes)
    refuse_other_heads(tensors)
    if is_minicpmv(config):
        tensors, vision = split_off_vision(renamed(tensors, without_wrappers, notes), config, source)
    if not isinstance(spec, Spec):
        tensors = without_mlx_layout(renamed(tensors, foreign_naming(tensors, spec.config), notes), spec.config, notes)
    else:
        tensors = from_meta(tensors, spec) if META_EMBEDDING in tensors else renamed(tensors, canonical_name, notes)
    dequantized_from = rounded_to or Fields(config, CONFIG).text(DEQUANTIZED_FROM, "") or None
    tokenizer = read_tokenizer(source.folder, notes, any_kind=source.layout.embeds)
    rest = (tensors, *read_generation(source, tokenizer), dequantized_from, vision)
    if isinstance(spec, Spec):
        return Model(spec, *rest)
    if ranks:
        model = AnyModel(spec, *rest)
        files, tokenizer = read_reranker_files(source.folder, model.tokenizer, notes)
        return replace(model, companions=files, tokenizer=tokenizer)
    model = AnyModel(spec, *rest, _companions(source, spec))
    if model.companions:
        return replace(model, tokenizer=replace(model.tokenizer, named=named_tokens(source.folder, tokenizer)))
    return model


def _companions(source: Source, spec: Description) -> dict[str, Any]:
    if spec.embeds:
        return read_embedder_files(source.folder, source.notes)
    names = [name for name in PROCESSOR_FILES if spec.has_vision and name in source.layout.others]
    stated = {name: with_plain_floats(read_json(source.folder / name)) for name in names}
    # It names code of the model's own.
    return {name: {key: values[key] for key in sorted(values.keys() - {"auto_map"})} for name, values in stated.items()}
