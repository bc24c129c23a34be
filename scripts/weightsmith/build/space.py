"""How much disk a model's planned steps will take at least, and what to say when there is not that much."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from weightsmith.build.locations import WORK, cache_folder
from weightsmith.errors import CACHE_REMEDY, UserError, readable_size

# For Snakemake's own records and the logs, without which a run can't even say what went wrong.
LEAST_FREE_BYTES = 2_000_000
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
ARTIFACT = re.compile(r"(gguf|onnx|trtllm|mlc)-(.+)/artifact")
BITS = re.compile(r"(?:int|q|fp?)(32|16|[1-8])")


class LackOfSpace(UserError):
    pass


def least_bytes(manifest: str, parameters: int, download: int) -> int:
    """Takes the name of a step's manifest, such as `gguf-q8_0/artifact`."""
    if manifest == "source":
        return download
    artifact = ARTIFACT.fullmatch(manifest)
    if not artifact:
        return 2 * parameters * (manifest == "checkpoint")
    # TensorRT-LLM's checkpoints stay in 16 bits.
    bits = BITS.search(artifact[2]) if artifact[1] != "trtllm" else None
    return parameters * (int(bits[1]) if bits else 16) // 8


def needed_from(outputs: Iterable[str], sizes: Mapping[str, tuple[int, int]]) -> dict[str, int]:
    """For each planned output, the bytes of that step and of those that must run if it does.

    `sizes` has each model's parameters, and the bytes of its download.
    """
    own: dict[str, dict[str, int]] = {}
    for output in map(Path, outputs):
        if output.is_relative_to(WORK / "models"):
            model, _, manifest = output.relative_to(WORK / "models").as_posix().removesuffix(".json").partition("/")
            own.setdefault(model, {})[manifest] = least_bytes(manifest, *sizes[model])
    needed: dict[str, int] = {}
    for model, steps in own.items():
        whole = {"source": sum(steps.values()), "checkpoint": sum(steps.values()) - steps.get("source", 0)}
        needed |= {str(WORK / "models" / model / f"{name}.json"): whole.get(name, size) for name, size in steps.items()}
    return needed


def require_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise LackOfSpace(
            f"This needs at least {readable_size(needed)} on the disk of {folder.absolute()}, which has "
            f"{readable_size(free)} free. {_remedy(folder)}"
        )


def full_disk(folder: Path) -> LackOfSpace:
    return LackOfSpace(f"The disk of {folder.absolute()} is full, so nothing of this job was kept. {_remedy(folder)}")


def tells_of_full_disk(text: str) -> bool:
    return any(os.strerror(number) in text for number in NO_SPACE)


def explained(error: UserError | OSError) -> str:
    """An error as one line that ends in what to do."""
    if isinstance(error, UserError):
        return str(error)
    place = Path(os.fsdecode(error.filename2 or error.filename or ""))
    if error.errno in NO_SPACE:
        # A failed write names no file.
        fullest = min(filter(Path.exists, (Path(), cache_folder())), key=lambda folder: shutil.disk_usage(folder).free)
        return str(full_disk(place.parent if place.name else fullest))
    if error.errno in (errno.EROFS, errno.EACCES) and place.is_relative_to(cache_folder()):
        return (
            f"The cache {cache_folder()} can't be written, and lacks what this needs ({error.strerror}: {place.name}). "
            "Point WEIGHTSMITH_CACHE at a folder of your own, or see docs/usage.md on sharing one."
        )
    return str(error)


def _remedy(folder: Path) -> str:
    if folder.absolute().is_relative_to(cache_folder()):
        return CACHE_REMEDY
    return "Free some, and run again."
