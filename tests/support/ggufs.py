"""Reads and tampers with GGUF files."""

import copy
import hashlib

import gguf
import numpy as np

from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.tensor_types import stored_bytes


def tensor_digests(path):
    """By our own reader of headers, since the package's takes many seconds on a real vocabulary."""
    content = memoryview(path.read_bytes())
    return {
        name: (t.type.name, t.shape, hashlib.sha256(content[t.offset :][: stored_bytes(t.shape, t.type)]).hexdigest())
        for name, t in read_gguf(path).tensors.items()
    }


class Editable:
    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
        self.keys = {key: field.contents() for key, field in fields.items()}
        self.key_types = {key: field.types for key, field in fields.items()}
        self.tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
        self.tensor_types = {tensor.name: tensor.tensor_type for tensor in reader.tensors}

    def copy(self):
        """Faster than reading a large vocabulary again. The two share their values, so replace those and edit none."""
        twin = copy.copy(self)
        vars(twin).update({name: dict(table) for name, table in vars(self).items()})
        return twin

    def save(self, path):
        writer = gguf.GGUFWriter(path, self.keys["general.architecture"])
        for key, value in self.keys.items():
            if key != "general.architecture":
                writer.add_key_value(key, value, *self.key_types.get(key, [gguf.GGUFValueType.get_type(value)]))
        for name, data in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=self.tensor_types.get(name))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
