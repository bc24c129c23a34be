"""The step that writes the canonical checkpoint out. A file that exists already is passed on without a copy."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from weightsmith.base import outputs
from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.base.step import Job, Progress
from weightsmith.model.safetensors_file import identical_file, write_safetensors
from weightsmith.model.tensor_list import LIST_FILE, read_digests, read_shards
from weightsmith.model.tensors import Array, Tensor, raw


def run(job: Job) -> None:
    """Writes the folder that the checkpoint stands for."""
    checkpoint = job.inputs / "checkpoint"
    for path in sorted(checkpoint.rglob("*")):
        name = path.relative_to(checkpoint)
        if path.is_file() and outputs.STAND_INS not in name.parts:
            outputs.link_input(job.output / name, path, job.inputs)
    for name in (path.relative_to(checkpoint).parents[1] for path in sorted(checkpoint.rglob(LIST_FILE))):
        _write_listed(checkpoint / name, job.output / name, job.inputs)


def _write_listed(checkpoint: Path, folder: Path, inputs: Path) -> None:
    digests = read_digests(checkpoint)
    for name, tensors in read_shards(checkpoint).items():
        if same := identical_file(tensors):
            outputs.link_input(folder / name, same, inputs)
            continue
        _write(folder / name, tensors)
        # The gate has judged the checkpoint by that digest.
        if outputs.written[str(folder / name)]["sha256"] != digests[name]:
            raise UserError(f"{name} is not the checkpoint's file. Run `weightsmith cache verify`, and build again.")


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    require_space(path.parent, size := sum(tensor.nbytes for tensor in tensors.values()))
    progress = Progress(f"writing {path.name}", size)

    def blocks(tensor: Tensor) -> Iterator[Array]:
        for span in tensor.spans():
            yield (block := raw(tensor.read(*span)))
            progress.advance(block.nbytes)

    write_safetensors(path, tensors, blocks)
