"""This machine's GPU: what it is, how much memory is free for it, and what a container needs to reach it."""

import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.devices import GIB, ORIN, THOR, Device
from weightsmith.base.errors import UserError
from weightsmith.base.meminfo import read_meminfo

GPU_IMAGE = "cuda"
"""The one image of ours whose steps are given the GPU."""
RELEASE_FILE = "etc/nv_tegra_release"
# The first L4T release of each JetPack.
JETPACK_FROM = {(36, 4, 0): "6.1", (36, 4, 3): "6.2", (38, 2, 0): "7.0", (38, 4, 0): "7.1", (39, 2, 0): "7.2"}
CHIPS = {"nvidia,tegra234": ORIN, "nvidia,tegra264": THOR}
# Apptainer's --nv knows none of these before 1.6. From L4T 39 on, libcuda is in a folder for each kind of driver.
DRIVER_FOLDERS = {ORIN: "opt/nvidia/l4t-gpu-libs/nvgpu", THOR: "opt/nvidia/l4t-gpu-libs/openrm"}
TEGRA_FOLDERS = ("usr/lib/aarch64-linux-gnu/nvidia", "usr/lib/aarch64-linux-gnu/tegra")
QUERY = ("--query-gpu=index,uuid,compute_cap,memory.total,driver_version,name", "--format=csv,noheader,nounits")
QUERY_SECONDS = 30
DEFAULT_PARTITION = "*"


@dataclass(frozen=True)
class Gpu:
    device: Device
    selector: str | None = None
    """For CUDA_VISIBLE_DEVICES, so that a step gets the very GPU that its key names."""


def system_root() -> Path:
    """Returns the folder with /etc and /proc. Tests put a Jetson's files elsewhere."""
    return Path(os.environ.get("WEIGHTSMITH_SYSTEM_ROOT", "/"))


def is_jetson() -> bool:
    """Returns whether this machine has L4T's release file."""
    return (system_root() / RELEASE_FILE).exists()


def find_gpu() -> Gpu | None:
    """Returns the Jetson's GPU, or the first card that CUDA_VISIBLE_DEVICES allows, or None."""
    return Gpu(_jetson()) if is_jetson() else _card()


def partitions_with_gpus() -> set[str]:
    """Returns Slurm's partitions that have GPUs. Its default one is also there as DEFAULT_PARTITION."""
    try:
        command = ["sinfo", "--noheader", "--all", "--format=%P %G"]
        partitions = subprocess.run(command, capture_output=True, text=True, timeout=QUERY_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return set()
    names = re.findall(r"^(\S+) (?:\S+,)?gpu[:(]", partitions, re.MULTILINE)
    return {name.removesuffix("*") for name in names} | {DEFAULT_PARTITION for name in names if name.endswith("*")}


def _read(name: str) -> str:
    path = system_root() / name
    return path.read_text(errors="replace") if path.exists() else ""


def _jetson() -> Device:
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+)(?:\.(\d+))?", _read(RELEASE_FILE))
    if not match:
        raise UserError(f"/{RELEASE_FILE} names no L4T release. Reinstall the package nvidia-l4t-core.")
    release = tuple(int(number or 0) for number in match.groups())
    l4t = ".".join(map(str, release))
    known = [jetpack for first, jetpack in JETPACK_FROM.items() if first[0] == release[0] and first <= release]
    sm = next((CHIPS[name] for name in _read("proc/device-tree/compatible").split("\0") if name in CHIPS), None)
    if not known or not sm:
        remedy = "Upgrade Weightsmith" if release > max(JETPACK_FROM) and sm else "Flash one of those"
        raise UserError(
            f"This Jetson has L4T {l4t}{'' if sm else ' and is no Orin or Thor'}, and engines need an Orin or Thor "
            f"with JetPack {', '.join(JETPACK_FROM.values())}. {remedy}, or ask for gguf-* or onnx-* targets."
        )
    name = _read("proc/device-tree/model").strip("\0\n ") or "Jetson"
    return Device(name, sm, _system_memory_gb(), known[-1], l4t=l4t)


def _system_memory_gb() -> int:
    """As sold, which is a power of two."""
    return 1 << max(math.ceil(math.log2(read_meminfo(system_root())["MemTotal"] / GIB)), 0)


def _card() -> Gpu | None:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not chosen or not (program := shutil.which("nvidia-smi")):
        return None
    try:
        lines = subprocess.run([program, *QUERY], capture_output=True, text=True, timeout=QUERY_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    is_part = chosen.startswith("MIG-")
    for index, uuid, capability, memory, driver, name in re.findall(
        r"^(\d+), (\S+), (\d+\.\d), (.+?), (\S+), (.+)$", lines, re.MULTILINE
    ):
        if is_part or chosen == index or uuid.startswith(chosen):
            # A GPU that shares the system's memory reports none of its own.
            size = round(int(memory) / 1024) if memory.isdigit() else _system_memory_gb()
            return Gpu(Device(name, int(capability.replace(".", "")), size, driver=driver), chosen if is_part else uuid)
    return None


def available_memory() -> int:
    """Returns the bytes that can be had without swapping."""
    return read_meminfo(system_root())["MemAvailable"]


def free_disk_swap() -> int:
    """Returns the free bytes of swap. zram is left out, since it lives in the very memory that is short."""
    rows = (line.split() for line in _read("proc/swaps").splitlines()[1:])
    return sum((int(row[2]) - int(row[3])) * 1024 for row in rows if "zram" not in row[0])


def tegra_libraries(device: Device) -> dict[str, Path]:
    """Returns the driver's folders that exist, by their paths in a container."""
    folders = (DRIVER_FOLDERS[device.sm], *TEGRA_FOLDERS)
    return {f"/{name}": (system_root() / name).resolve() for name in folders if (system_root() / name).is_dir()}
