"""A Hugging Face folder as a source."""

from weightsmith.jsonfiles import read_json
from weightsmith.model.checkpoint import DEQUANTIZED_FROM, AnyModel, Model
from weightsmith.model.config import CONFIG
from weightsmith.model.fields import Fields
from weightsmith.model.foreign import Foreign
from weightsmith.sources.architecture import is_minicpmv, read_architecture
from weightsmith.sources.generation import read_generation
from weightsmith.sources.meta.tensors import META_EMBEDDING, from_meta
from weightsmith.sources.minicpmv import split_off_vision
from weightsmith.sources.names import canonical_name, foreign_naming, renamed, without_buffers, without_wrappers
from weightsmith.sources.purpose import refuse_other_heads
from weightsmith.sources.quantized.methods import MLX, MLX_KEY, read_quantization
from weightsmith.sources.quantized.reading import dequantized
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer.files import read_tokenizer
from weightsmith.sources.weight_files import read_weight_files


def read_huggingface(source: Source) -> AnyModel:
    notes, config = source.notes, read_json(source.folder / CONFIG)
    quantization = read_quantization(config)
    if quantization.method == MLX:
        del config[MLX_KEY]
    spec, vision = read_architecture(config, notes), None
    tensors, rounded_to = dequantized(without_buffers(read_weight_files(source), notes), quantization, spec, notes)
    refuse_other_heads(tensors)
    if is_minicpmv(config):
        tensors, vision = split_off_vision(renamed(tensors, without_wrappers, notes), config, source)
    if isinstance(spec, Foreign):
        tensors = renamed(tensors, foreign_naming(tensors), notes)
    else:
        tensors = from_meta(tensors, spec) if META_EMBEDDING in tensors else renamed(tensors, canonical_name, notes)
    dequantized_from = rounded_to or Fields(config, CONFIG).text(DEQUANTIZED_FROM, "") or None
    rest = (tensors, *read_generation(source.folder, read_tokenizer(source.folder, notes)), dequantized_from, vision)
    return AnyModel(spec, *rest) if isinstance(spec, Foreign) else Model(spec, *rest)
