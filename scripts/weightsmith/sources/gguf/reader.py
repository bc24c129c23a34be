"""A GGUF file as a source, with no config beside it."""

from weightsmith.errors import UserError, listing
from weightsmith.model.checkpoint import Model
from weightsmith.model.fields import Fields
from weightsmith.model.gguf.file import FLOAT_TYPES
from weightsmith.model.gguf.names import DEQUANTIZED_KEY, ROPE_TENSORS, gguf_name, is_interleaved
from weightsmith.model.tensors import pairs_to_halves
from weightsmith.sources.gguf.parts import read_parts
from weightsmith.sources.gguf.settings import read_settings
from weightsmith.sources.gguf.tokenizer import read_gguf_tokenizer
from weightsmith.sources.source import Source


def read_gguf_source(source: Source) -> Model:
    file, origin = read_parts(source.weight_files), source.layout.weights[0]
    spec = read_settings(file, source)
    names = {gguf_name(name): name for name in spec.shapes()}
    if missing := [name for name in names if name not in file.tensors]:
        raise UserError(f"{origin}: {listing(missing)} is missing. Download the model again.")
    tensors = {}
    for stored in file.tensors.values():
        if stored.name in ROPE_TENSORS:
            continue
        name, tensor = names.get(stored.name, stored.name), stored.decoded()
        interleaved = stored.name in names and is_interleaved(spec, name)
        tensors[name] = pairs_to_halves(tensor, spec.head_dim) if interleaved else tensor
    tokenizer, stop_ids = read_gguf_tokenizer(file.metadata, source)
    earlier = Fields(file.metadata, origin).text(DEQUANTIZED_KEY, "")
    rounded = sorted({stored.type.name for stored in file.tensors.values() if stored.type not in FLOAT_TYPES})
    return Model(spec, tensors, tokenizer, stop_ids, {}, ", ".join(filter(None, [earlier, *rounded])) or None)
