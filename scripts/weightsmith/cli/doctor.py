"""`weightsmith doctor`: what this machine can do."""

import os
import platform
import shutil
from argparse import Namespace
from functools import partial
from pathlib import Path

from weightsmith.base.errors import UserError, readable_size
from weightsmith.cli import doctor_gpu
from weightsmith.cli.doctor_engines import try_engines
from weightsmith.host.images.images import ensure_image, find_image
from weightsmith.host.images.locks import this_platform
from weightsmith.host.images.recipes import image_names, locked_images
from weightsmith.host.images.tools import apptainer_program, locked_program
from weightsmith.host.locations import cache_folder
from weightsmith.host.steps.apptainer import probe
from weightsmith.host.store.access import run_in_cache

SMALLEST_IMAGE = "fetch"
# The images, their packages and a small model.
NEEDED_BYTES = 8e9
REMEDIES = """\
  Steps will run in the same locked environments, but without a container. To mend that:
  - allow user namespaces (sysctl user.max_user_namespaces; on Ubuntu 24.04 and later also
    sysctl kernel.apparmor_restrict_unprivileged_userns=0), or
  - install your distribution's Apptainer, or
  - inside Docker, start the container with --privileged.
  Then run `weightsmith doctor` again."""


def run(arguments: Namespace) -> int:
    """Prints what this machine has, and what it lacks for containers, GPUs and engines."""
    cores = len(os.sched_getaffinity(0))
    memory = readable_size(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    print(f"machine: {this_platform().conda}, {cores} cores, {memory} of memory, Python {platform.python_version()}")
    gpu_is_well = doctor_gpu.report()
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with run_in_cache():
            _report_cache()
            is_well = _report_tools() and _report_containers(cores) and gpu_is_well
            if arguments.engines:
                is_well = try_engines() and is_well
            return int(not is_well)
    except PermissionError as error:
        raise UserError(f"{error}. Set WEIGHTSMITH_CACHE to a folder that you may write to.") from None


def _report_cache() -> None:
    free = shutil.disk_usage(cache_folder()).free
    print(f"cache: {cache_folder()}, {readable_size(free)} free")
    if free < NEEDED_BYTES:
        print("  That is little. Run `weightsmith cache gc`, or set WEIGHTSMITH_CACHE to a larger disk.")
    if cache_folder().stat().st_dev != Path.cwd().stat().st_dev:
        print("  This folder is on another file system, so results will be copies and not links.")


def _report_tools() -> bool:
    is_well = True
    for find in (apptainer_program, partial(locked_program, "squashfs", "mksquashfs")):
        try:
            print(f"{find().name}: {find()}")
        except UserError as error:
            print(error)
            is_well = False
    return is_well


def _report_containers(cores: int) -> bool:
    image = ensure_image(SMALLEST_IMAGE, cores)
    found = probe(image, folders_first=image.prefers_folder, again=True)
    built = list(filter(find_image, locked_images()))
    states = (f"{name} ({'built' if name in built else 'built on first use'})" for name in image_names())
    print(f"images: {', '.join(states)}")
    print(f"containers: {f'work, in the mode `{found.apptainer.mode.name}`' if found.apptainer else 'none can start'}")
    for mode, failure in found.failures.items():
        print(f"  `{mode}` does not work: {failure}")
    if not found.apptainer:
        print(REMEDIES)
    return bool(found.apptainer)
