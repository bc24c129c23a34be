"""A GGUF model in one file or several."""

from collections.abc import Sequence
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.file import GgufFile, read_gguf

REMEDY = "Put all parts of one model in one folder, under their names that end in -0000N-of-0000M.gguf."


def read_parts(paths: Sequence[Path]) -> GgufFile:
    """Reads the headers of a model's parts as one file, and refuses a set that is not whole or not in order."""
    parts = [read_gguf(path) for path in paths]
    for number, (path, part) in enumerate(zip(paths, parts, strict=True)):
        # A merged file keeps a count of 0.
        place, count = part.metadata.get("split.no", 0), part.metadata.get("split.count") or 1
        if (place, count) != (number, len(paths)):
            raise UserError(
                f"{path.name} says that it has the index {place!r:.9} among {count!r:.9} parts, but it has the "
                f"index {number} among {len(paths)}. {REMEDY}"
            )
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    held = sum(len(part.tensors) for part in parts)
    if not held == len(tensors) == (stated := parts[0].metadata.get("split.tensors.count", held)):
        raise UserError(f"{paths[0].name} counts {stated!r:.9} tensors, and its parts hold {len(tensors)}. {REMEDY}")
    return GgufFile(parts[0].metadata, tensors)
