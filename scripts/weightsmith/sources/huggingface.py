"""A Hugging Face folder as a source."""

from dataclasses import replace
from typing import Any

from weightsmith.base.jsonfiles import read_json
from weightsmith.model.checkpoint import DEQUANTIZED_FROM, AnyModel
from weightsmith.model.companions import PROCESSOR_FILES
from weightsmith.model.description import Description, with_plain_floats
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.sources.architecture import is_minicpmv, read_architecture, without_absent_vision
from weightsmith.sources.embedder import read_embedder_files
from weightsmith.sources.generation import read_generation
from weightsmith.sources.minicpmv import split_off_vision
from weightsmith.sources.names import renamed, without_buffers, without_wrappers
from weightsmith.sources.purpose import refuse_other_heads
from weightsmith.sources.quantized.methods import MLX, MLX_KEY, read_quantization
from weightsmith.sources.quantized.reading import dequantized
from weightsmith.sources.reranker import read_reranker_files
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer.files import named_tokens, read_tokenizer
from weightsmith.sources.weight_files import read_weight_files
from weightsmith.sources.weights import with_canonical_names


def read_huggingface(source: Source) -> AnyModel:
    """Returns a folder's model, dequantised and under its canonical names, with no weight read yet."""
    notes, config = source.notes, read_json(source.folder / CONFIG)
    quantization = read_quantization(config)
    if quantization.method == MLX:
        del config[MLX_KEY]
    stored = read_weight_files(source)
    embeds, ranks, vision = source.layout.embeds, source.layout.ranks, None
    spec = read_architecture(without_absent_vision(config, stored), notes, embeds=embeds, ranks=ranks)
    tensors, rounded_to = dequantized(without_buffers(stored, notes), quantization, notes)
    refuse_other_heads(tensors)
    if is_minicpmv(config):
        tensors, vision = split_off_vision(renamed(tensors, without_wrappers, notes), config, source)
    tensors = with_canonical_names(tensors, spec, notes)
    dequantized_from = rounded_to or Fields(config, CONFIG).text(DEQUANTIZED_FROM, "") or None
    tokenizer = read_tokenizer(source.folder, notes, any_kind=source.layout.embeds)
    tokenizer, stop_ids, sampling = read_generation(source, tokenizer)
    if ranks:
        companions, tokenizer = read_reranker_files(source.folder, tokenizer, notes)
    elif companions := _companions(source, spec):
        tokenizer = replace(tokenizer, named=named_tokens(source.folder, tokenizer))
    return AnyModel(spec, tensors, tokenizer, stop_ids, sampling, dequantized_from, vision, companions)


def _companions(source: Source, spec: Description) -> dict[str, Any]:
    if spec.embeds:
        return read_embedder_files(source.folder, source.notes)
    names = [name for name in PROCESSOR_FILES if spec.has_vision and name in source.layout.others]
    stated = {name: with_plain_floats(read_json(source.folder / name)) for name in names}
    # It names code of the model's own.
    return {name: {key: values[key] for key in sorted(values.keys() - {"auto_map"})} for name, values in stated.items()}
