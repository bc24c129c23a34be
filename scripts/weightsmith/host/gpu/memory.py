"""Gets a GPU the memory that it needs, and says what helps where it has too little."""

import os
from contextlib import suppress

from weightsmith.base.devices import Device
from weightsmith.host.store import store

SMALLER = "Otherwise lower options.engine.context or options.engine.prompt, or ask for a smaller precision."
ON_A_JETSON = (
    "A Jetson's GPU can use neither swap nor memory that holds cached files. Close other programs, and empty that "
    "cache with `sync && sudo sysctl vm.drop_caches=3`, or restart the board."
)


def empty_page_cache_of_models() -> None:
    """Drops the store's files from the page cache, which CUDA on a Jetson counts as memory in use."""
    for blob in store.all_blobs():
        with suppress(OSError), blob.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def memory_remedy(device: Device | None, *, builds: bool) -> str:
    """Returns what to tell a user whose engine has run out of memory."""
    opening = ON_A_JETSON if device and device.shares_memory else "Close other programs."
    swap = " If the step was killed, a swap file on a disk helps too." if builds else ""
    return f"{opening}{swap} {SMALLER}"
