"""Where a run takes place: under which profile, and with which GPU."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from weightsmith.base.devices import Device
from weightsmith.host.gpu.machine import GPU_IMAGE, find_gpu, partitions_with_gpus
from weightsmith.host.images.locks import lock_path
from weightsmith.host.store import shared

PROFILE_VARIABLE = "WEIGHTSMITH_PROFILE"
JETSON, CLUSTER, CUDA = "jetson", "cluster", "cuda"


@dataclass(frozen=True)
class Site:
    profile: str = ""
    online: bool = True
    """False where a job plans again, as on a compute node, and must ask no server."""

    @cached_property
    def gpu(self) -> Device | None:
        """This machine's GPU, which is looked for only once."""
        found = find_gpu()
        return found.device if found else None

    @cached_property
    def _partitions_with_gpus(self) -> set[str]:
        return partitions_with_gpus()

    def has_gpu_for_pytorch(self, partitions: str | None) -> bool:
        """Tells whether a PyTorch job gets a GPU. On a cluster all its partitions, None if unknown, need one."""
        if not lock_path(GPU_IMAGE).exists():
            return False
        if self.profile == CLUSTER:
            return partitions is not None and set(partitions.split(",")) <= self._partitions_with_gpus
        return self.profile == CUDA and self.gpu is not None


def current_site(marks: Collection[str], *, uses_queue: bool, main_process: bool) -> Site:
    """Returns this process's site. One that Snakemake has started for a job takes the main one's profile.

    A profile marks itself with a resource scope, which unlike its config survives `--config` and `-s`. An executor
    with a queue is a cluster without any profile.
    """
    if main_process:
        marks = [*marks, CLUSTER] if uses_queue and JETSON not in marks else marks
        os.environ[PROFILE_VARIABLE] = next((name for name in (CLUSTER, JETSON, CUDA) if name in marks), "")
        shared.settle()
    else:
        os.environ.pop(shared.ADDRESS_VARIABLE, None)
    return Site(os.environ.get(PROFILE_VARIABLE, ""), online=main_process)
