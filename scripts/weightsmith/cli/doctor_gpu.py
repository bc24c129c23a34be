"""The part of `weightsmith doctor` about the GPU, and about what a Jetson lacks as it is flashed."""

import os

from weightsmith.base.devices import Device
from weightsmith.base.errors import UserError, readable_size
from weightsmith.host.gpu import machine
from weightsmith.host.gpu.image_needs import what_machine_lacks
from weightsmith.host.images.vendor import definitions_for

ENOUGH_MEMORY_GB = 32
SWAP_REMEDY = (
    "sudo fallocate -l 16G /swapfile && sudo chmod 600 /swapfile && sudo mkswap /swapfile && sudo swapon /swapfile"
)
GROUPS_REMEDY = "sudo usermod -aG video,render $USER"


def report() -> bool:
    """Returns False if there is a GPU that can't build engines as it is."""
    try:
        gpu = machine.find_gpu()
    except UserError as error:
        print(f"gpu: {error}")
        return False
    if gpu is None:
        print("gpu: none. engine-rtx-* is built without one, and `--profile jetson` prepares a hand-off.")
        return True
    print(f"gpu: {gpu.device}, {f'L4T {gpu.device.l4t}' if gpu.device.jetpack else f'driver {gpu.device.driver}'}")
    print(f"  To build for it on another machine: --device {gpu.device.written}")
    images = definitions_for(gpu.device).values()
    lacks = dict.fromkeys(lack for image in images for lack in what_machine_lacks(image, gpu.device))
    for lack in lacks:
        print(f"  {lack}")
    return (_report_jetson(gpu.device) if gpu.device.jetpack else True) and not lacks


def _report_jetson(device: Device) -> bool:
    root, swap = machine.system_root(), machine.free_disk_swap()
    print(f"  memory: {readable_size(machine.available_memory())} available, {readable_size(swap)} of swap on disk")
    if not swap and device.memory_gb < ENOUGH_MEMORY_GB:
        print(f"  A build takes more memory than its engine, and zram does not help. Add swap with: {SWAP_REMEDY}")
    folders = machine.tegra_libraries(device)
    has_driver = any((path / "libcuda.so.1").exists() for path in folders.values())
    print(f"  driver: {', '.join(folders)}" if has_driver else "  libcuda is missing: sudo apt install nvidia-l4t-cuda")
    locked_out = (root / "dev/nvmap").exists() and not os.access(root / "dev/nvmap", os.R_OK | os.W_OK)
    if locked_out:
        print(f"  You may not use the GPU. Log in anew after: {GROUPS_REMEDY}")
    return has_driver and not locked_out
