"""MLC's shard files, and the index of the tensors in them."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.model.names import Shape
from weightsmith.model.tensors import BF16, F32, Array, DType, raw

SHARD_BYTES = 32 << 20
# MLC renamed the index in September 2025, and the builds for Jetsons are older.
INDEX_NAMES = ("tensor-cache.json", "ndarray-cache.json")


class Shards:
    """A tensor is never split, so a large one has a shard to itself."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shards: list[Json] = []
        self._digest = hashlib.md5(usedforsecurity=False)
        self._decoded_bytes = 0

    def add(self, name: str, shape: Shape, dtype: DType, blocks: Iterable[Array]) -> None:
        """Appends a tensor to the last shard or to a new one. MLC stores float32 as bfloat16."""
        on_disk = BF16 if dtype == F32 else dtype
        size = math.prod(shape) * on_disk.itemsize
        if not self._shards or self._shards[-1]["nbytes"] + size > SHARD_BYTES:
            file = f"params_shard_{len(self._shards)}.bin"
            self._shards.append({"dataPath": file, "format": "raw-shard", "nbytes": 0, "records": []})
            self._digest = hashlib.md5(usedforsecurity=False)
        shard = self._shards[-1]
        with (self._folder / shard["dataPath"]).open("ab") as handle:
            for block in blocks:
                data = raw(block.astype(on_disk, copy=False)).data
                handle.write(data)
                self._digest.update(data)
        place = {"format": "f32-to-bf16", "nbytes": size, "byteOffset": shard["nbytes"]}
        shard["records"].append({"name": name, "shape": shape, "dtype": dtype.name, **place})
        shard |= {"nbytes": shard["nbytes"] + size, "md5sum": self._digest.hexdigest()}
        self._decoded_bytes += math.prod(shape) * dtype.itemsize

    def write_index(self, parameters: int) -> None:
        """Writes the list of shards and tensors, under its older name and its newer."""
        metadata = {
            "ParamSize": sum(len(shard["records"]) for shard in self._shards),
            "ParamBytes": float(self._decoded_bytes),
            "BitsPerParam": 8 * self._decoded_bytes / parameters,
        }
        for name in INDEX_NAMES:
            write_json(self._folder / name, {"metadata": metadata, "records": self._shards})
