"""The tensors of safetensors and pickle files, unread."""

from collections.abc import Iterable
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensors import Tensor
from weightsmith.sources.source import Source


def read_weight_file(path: Path, source: Source) -> dict[str, Tensor]:
    """Returns the tensors of a safetensors file or a pickle."""
    if path.suffix == ".safetensors":
        return read_safetensors(path)
    # Imported here because only a source with pickles runs in an image with PyTorch.
    from weightsmith.sources.pickles import read_pickle

    return read_pickle(path, source.notes, headers_only=source.headers_only)


def read_weight_files(source: Source) -> dict[str, Tensor]:
    """Returns the tensors of all of a source's files, and refuses a name that two of them have."""
    return by_name(item for path in source.weight_files for item in read_weight_file(path, source).items())


def by_name(named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    """Gathers named tensors, and refuses two with one name by saying where each came from."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in named:
        if name in tensors:
            raise UserError(
                f"{tensors[name].origin} and {tensor.origin} are both {name}. Save the model again with one of them."
            )
        tensors[name] = tensor
    return tensors
