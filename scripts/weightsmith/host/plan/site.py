"""Where a run takes place: under which profile, and with which GPU."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from weightsmith.engines.devices import Device
from weightsmith.host.gpu.machine import find_gpu
from weightsmith.host.store import shared

PROFILE_VARIABLE = "WEIGHTSMITH_PROFILE"
JETSON, CLUSTER = "jetson", "cluster"


@dataclass(frozen=True)
class Site:
    profile: str = ""
    online: bool = True
    """False on a compute node, which plans again but must ask no server."""

    @cached_property
    def gpu(self) -> Device | None:
        found = find_gpu()
        return found.device if found else None


def current_site(marks: Collection[str], *, main_process: bool) -> Site:
    """A profile marks itself with a resource scope, which unlike its config survives `--config` and `-s`."""
    if main_process:
        os.environ[PROFILE_VARIABLE] = next((name for name in (CLUSTER, JETSON) if name in marks), "")
        shared.settle()
    else:
        os.environ["HF_HUB_OFFLINE"] = "1"
        os.environ.pop(shared.ADDRESS_VARIABLE, None)
    return Site(os.environ.get(PROFILE_VARIABLE, ""), online=main_process)
