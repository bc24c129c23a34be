"""The canonical checkpoint's weights: safetensors files in a fixed layout, which are written only if they have to be.

Where most tensors lie unchanged in the source's files, a list takes the place of the files. They are still hashed as
they would be written, so equal weights give equal digests however the source is sharded or names them.
"""

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from weightsmith.base import outputs
from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Progress
from weightsmith.model.safetensors_file import (
    INDEX_FILE,
    header_of,
    identical_file,
    read_safetensors,
    stored_as,
    write_safetensors,
)
from weightsmith.model.tensor_list import Place, Unwritten, save_list
from weightsmith.model.tensors import INFINITY_BITS, Array, Tensor, all_finite, encoded_blocks

SHARD_BYTES = 4_000_000_000
# Past this, writing the rest too costs less than the target `hf` would to write all of it a second time.
MOST_SHARE_CHANGED = 1 / 2

Tensors = Mapping[str, Tensor]


def save_weights(tensors: Tensors, folder: Path, threads: int, inputs: Path | None) -> None:
    """Writes the weights, or lists those that lie in the files below `inputs`. Refuses NaN and infinity."""
    shards, total = _shards(tensors), _bytes_of(tensors)
    changed = _bytes_of(_changed(tensors))
    is_listed = inputs is not None and changed <= MOST_SHARE_CHANGED * total
    # The plan can't tell how much a quantised file will grow.
    require_space(folder, changed if is_listed else total)
    if inputs is not None and is_listed:
        _list(shards, folder, threads, inputs, Progress("checking the weights", total + changed))
    else:
        blocks = partial(_checked_blocks, threads=threads, progress=Progress("writing the checkpoint", total))
        for name, shard in shards.items():
            write_safetensors(folder / name, shard, blocks, cached=True)
    if len(shards) > 1:
        weight_map = {name: file for file, shard in shards.items() for name in shard}
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": total}, "weight_map": weight_map})


def _list(shards: Mapping[str, Tensors], folder: Path, threads: int, inputs: Path, progress: Progress) -> None:
    (stand_ins := folder / outputs.STAND_INS).mkdir()
    borrowed = {stored.path for shard in shards.values() for stored in map(stored_as, shard.values()) if stored}
    links = {path: stand_ins / path.relative_to(inputs) for path in borrowed}
    for path, link in links.items():
        outputs.link_input(link, path, inputs)
    # One file's hash is serial, so several files share the threads.
    blocks = partial(_checked_blocks, threads=max(1, threads // len(shards)), progress=progress)

    def settle(name: str) -> Unwritten:
        shard, places = dict(shards[name]), {}
        for each, tensor in shard.items():
            stored = stored_as(tensor)
            places[each] = Place(links[stored.path], stored.name) if stored else Place(stand_ins / name, each)
        if same := identical_file(shard):
            # Only for NaN, since the host knows that file's digest.
            deque((block for tensor in shard.values() for block in blocks(tensor)), maxlen=0)
            outputs.leave_unwritten(folder / name, same_as=same.relative_to(inputs).as_posix())
            return Unwritten(places, None)
        if changed := _changed(shard):
            write_safetensors(stand_ins / name, changed, blocks, cached=True)
            shard |= read_safetensors(stand_ins / name)
        digest = hashlib.sha256(header_of(shard))
        for tensor in shard.values():
            for block in blocks(tensor):
                digest.update(block.data)
        outputs.leave_unwritten(folder / name, sha256=digest.hexdigest())
        return Unwritten(places, digest.hexdigest())

    with ThreadPoolExecutor(threads) as pool:
        save_list(folder, dict(zip(shards, pool.map(settle, shards), strict=True)))


def _changed(tensors: Tensors) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not stored_as(tensor)}


def _bytes_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _checked_blocks(tensor: Tensor, threads: int, progress: Progress) -> Iterator[Array]:
    for block in encoded_blocks(tensor, partial(_refuse_non_finite, tensor), threads):
        progress.advance(block.nbytes)
        yield block


def _refuse_non_finite(tensor: Tensor, block: Array) -> Array:
    if block.dtype in INFINITY_BITS and not all_finite(block):
        raise UserError(
            f"{tensor.origin} holds NaN or infinity. The file is damaged or its training diverged: "
            "download it again, or use an earlier checkpoint."
        )
    return block


def _shards(tensors: Tensors) -> dict[str, Tensors]:
    """Returns the tensors of each file, by its name."""
    shards: list[dict[str, Tensor]] = [{}]
    used = 0
    for name, tensor in sorted(tensors.items()):
        if used and used + tensor.nbytes > SHARD_BYTES:
            shards.append({})
            used = 0
        shards[-1][name] = tensor
        used += tensor.nbytes
    if len(shards) == 1:
        return {"model.safetensors": shards[0]}
    return {f"model-{number:05}-of-{len(shards):05}.safetensors": each for number, each in enumerate(shards, 1)}
