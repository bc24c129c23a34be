"""A GGUF file as a source, with no config beside it."""

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.gguf.file import FLOAT_TYPES
from weightsmith.model.gguf.names import DEQUANTIZED_KEY, ROPE_TENSORS, gguf_name, is_interleaved
from weightsmith.model.gguf.sampling import stated_sampling
from weightsmith.model.native import Model
from weightsmith.model.notes import Notes
from weightsmith.model.sampling import SETTINGS, SHAPING
from weightsmith.model.tensors import pairs_to_halves
from weightsmith.sources.generation import read_sampling
from weightsmith.sources.gguf.parts import read_parts
from weightsmith.sources.gguf.settings import read_settings, shortest_decimal
from weightsmith.sources.gguf.tokenizer import read_gguf_tokenizer
from weightsmith.sources.source import Source


def read_gguf_source(source: Source) -> Model:
    """Returns a GGUF's model under transformers' names, with tensors that are dequantised as they are read."""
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
    sampling = _sampling(file.metadata, origin, source.notes)
    return Model(spec, tensors, tokenizer, stop_ids, sampling, ", ".join(filter(None, [earlier, *rounded])) or None)


def _sampling(metadata: Json, origin: str, notes: Notes) -> Json:
    stated = {name: shortest_decimal(value) for name, value in stated_sampling(metadata).items()}
    sampling = read_sampling(Fields(stated, origin), notes)
    if sampling.keys().isdisjoint(SHAPING):
        return sampling
    # llama.cpp is greedy at a temperature of 0, and transformers is told so by `do_sample`.
    samples = sampling.get("temperature") != 0
    unusual = {name: value for name, value in sampling.items() if value != SETTINGS[name].usual}
    return {name: value for name, value in unusual.items() if samples or name != "temperature"} | {"do_sample": samples}
