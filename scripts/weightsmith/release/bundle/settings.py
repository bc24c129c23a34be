"""settings.sh: all that a bundle's scripts know of its model and of its machine."""

import math
import shlex
from pathlib import Path

from weightsmith.base.devices import ORIN, RUNTIME_BYTES
from weightsmith.engines.builders import LLAMACPP
from weightsmith.engines.footprints import GgufShape, GgufSizing, Limits
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.llamacpp.serve import gpu_flags, model_flags
from weightsmith.evaluate.runtimes.serving import Served
from weightsmith.host.gpu.machine import CHIPS, JETPACK_FROM
from weightsmith.model.gguf.drafting import DRAFT_FILE, MODEL
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.sampling import sampling_flags
from weightsmith.records.engine import BuiltFor, Processor

SETTINGS = "settings.sh"
CPU_FLAGS = "--device none --spec-draft-device none --no-mmproj-offload"


def settings_script(name: str, folder: Path, served: Served, device: BuiltFor, processor: Processor, files: int) -> str:
    """Returns the script for the engine in this folder. `files` is how many the bundle lists."""
    values = {
        "listed_files": files,
        "machine": processor.machine,
        "features": " ".join(processor.features),
        **_board(device),
        "needed_mb": math.ceil(needed_bytes(folder, served, device) / 1e6),
        "cpu_flags": CPU_FLAGS,
        "gpu_flags": " ".join(gpu_flags(served)) if device.sm else CPU_FLAGS,
    }
    flags = [*model_flags(served, Path()), "--alias", name, *sampling_flags(read_header(folder / served.file)[0])]
    lines = [f"{key}={shlex.quote(str(value))}" for key, value in values.items()]
    server = f'become_server() {{\n    exec {shlex.join([layout.SERVER, *flags])} "$@"\n}}'
    return "\n".join(["# Written by `weightsmith bundle`. Changing it makes `check` fail.", *lines, "", server, ""])


def needed_bytes(folder: Path, served: Served, device: BuiltFor) -> float:
    """Returns how much of the system's memory the server takes. A card has its own for the model."""
    if device.sm and not device.jetpack:
        return RUNTIME_BYTES
    projectors = [folder / served.projector] if served.projector else []
    draft = folder / DRAFT_FILE if served.draft == MODEL else None
    shape = GgufShape.of_files(folder / served.file, projectors, served.draft, draft)
    limits = Limits(served.batch, served.context, served.prompt)
    return GgufSizing(LLAMACPP, "", limits, shape, served.kv_cache, shares_memory=bool(device.jetpack)).run_bytes


def machine_in_words(device: BuiltFor, processor: Processor) -> str:
    """Returns the kind of machine that runs the bundle."""
    if not device.jetpack:
        return f"Linux on {processor.machine}" + (f", with a GPU of SM {device.sm}" if device.sm else "")
    return str(_board(device)["board"])


def _board(device: BuiltFor) -> dict[str, object]:
    if not device.jetpack:
        return {"chip": ""}
    major = device.jetpack.partition(".")[0]
    releases = {first: jetpack for first, jetpack in JETPACK_FROM.items() if jetpack.startswith(f"{major}.")}
    # All releases of one JetPack have the same major version of CUDA.
    least, most = min(releases), max(releases)
    return {
        "chip": next(name for name, sm in CHIPS.items() if sm == device.sm),
        "board": f"a Jetson {'Orin' if device.sm == ORIN else 'Thor'} with JetPack {major}",
        "least_l4t": 100 * least[0] + least[1],
        "most_l4t": 100 * most[0] + 99,
    }
