"""The device that an engine is for, whether it was detected or declared."""

import re
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.amounts import SIZE_UNITS, parse_amount
from weightsmith.base.errors import UserError, suggestion
from weightsmith.base.meminfo import read_meminfo

GIB = 1 << 30
# CUDA's context, the libraries, and the program itself.
RUNTIME_BYTES = 0.8e9
ORIN, THOR = 87, 110
# The compute capability, and the memory as sold.
JETSONS = {
    "orin-nano-4gb": (ORIN, 4),
    "orin-nano-8gb": (ORIN, 8),
    "orin-nx-8gb": (ORIN, 8),
    "orin-nx-16gb": (ORIN, 16),
    "agx-orin-32gb": (ORIN, 32),
    "agx-orin-64gb": (ORIN, 64),
    "thor-64gb": (THOR, 64),
    "thor-128gb": (THOR, 128),
}
CARDS = {"a100": (80, 40), "a100-80gb": (80, 80), "l4": (89, 22), "l40s": (89, 45), "h100": (90, 80), "h200": (90, 140)}
JETPACKS = {ORIN: ("6.1", "6.2", "7.2"), THOR: ("7.0", "7.1", "7.2")}
SMALLEST_COMMON_JETSON = "orin-nano-8gb-jp6.2"
# An idle board of 8 GB, with its desktop, has as little as 5.7 GiB available. A run's own processes take 0.2 more.
JETSON_SYSTEM_GIB = 1.85
CPU = "cpu"
OPTION = "options.engine.device"


@dataclass(frozen=True)
class Device:
    name: str
    sm: int
    """The compute capability, or 0 for the CPU."""
    memory_gb: int
    jetpack: str | None = None
    """Its major and minor number, on a Jetson."""
    driver: str | None = None
    l4t: str | None = None

    @property
    def is_cpu(self) -> bool:
        """Whether it is the processor, which has no compute capability."""
        return not self.sm

    @property
    def written(self) -> str:
        """A name that options.engine.device takes for it, also where it was detected."""
        if not self.jetpack:
            return CPU if self.is_cpu else f"sm{self.sm}-{self.memory_gb}gb"
        boards = (name for name, facts in JETSONS.items() if facts == (self.sm, self.memory_gb))
        return f"{next(boards, self.name)}-jp{self.jetpack}"

    @property
    def is_on_jetpack_6(self) -> bool:
        """Whether it is a Jetson with any release of JetPack 6."""
        return (self.jetpack or "").startswith("6.")

    @property
    def usable_bytes(self) -> int:
        """The memory that an engine can have.

        A Jetson's firmware keeps up to a twelfth, and the system runs in the same memory.
        """
        return int((self.memory_gb * 11 / 12 - JETSON_SYSTEM_GIB if self.jetpack else self.memory_gb * 0.95) * GIB)

    @property
    def shares_memory(self) -> bool:
        """Whether what the CPU holds is missing for the GPU."""
        return bool(self.jetpack)

    def can_stand_for(self, wanted: "Device") -> bool:
        """Tells whether an engine that is meant for the wanted device can be built and run on this one."""
        # Cards report a little less memory than they are sold with.
        return (self.sm, self.jetpack) == (wanted.sm, wanted.jetpack) and self.memory_gb >= 0.9 * wanted.memory_gb

    def __str__(self) -> str:
        if self.is_cpu:
            return f"the CPU ({self.memory_gb} GB)"
        return f"{self.name} (SM {self.sm}, {self.memory_gb} GB{f', JetPack {self.jetpack}' if self.jetpack else ''})"


def bytes_to_leave(text: str | None) -> int:
    """Reads options.engine.leave. A bare number could be gigabytes as well as bytes, so it needs its unit."""
    size = parse_amount(text or "0", SIZE_UNITS)
    if size is None or (size and not (text or "").strip()[-1].isalpha()):
        raise UserError(f"`{text}` is not an amount of memory. Write it with a point and a unit, like 1.5GB or 500MB.")
    return round(size)


def parse_device(text: str) -> Device:
    """Reads a device's name: `cpu`, a known card, a Jetson with its JetPack, or a form like `sm86-24gb`."""
    name = text.strip().lower()
    if name == CPU:
        return Device(CPU, 0, max(round(read_meminfo(Path("/"))["MemTotal"] / GIB), 1))
    if name in CARDS:
        return Device(name, *CARDS[name])
    if match := re.fullmatch(r"sm([1-9]\d{1,2})-([1-9]\d{0,3})gb", name, re.ASCII):
        return Device(name, int(match[1]), int(match[2]))
    board, _, release = name.partition("-jp")
    if board not in JETSONS:
        raise UserError(
            f"`{text}` is not a known device. {suggestion(board, [*JETSONS, *CARDS, CPU])} A Jetson is written "
            f"with its JetPack, as in {SMALLEST_COMMON_JETSON}, and any other GPU like sm86-24gb."
        )
    sm, memory = JETSONS[board]
    jetpack = ".".join(release.split(".")[:2])
    if jetpack not in JETPACKS[sm]:
        raise UserError(f"`{text}` needs a JetPack: write {' or '.join(f'{board}-jp{n}' for n in JETPACKS[sm])}.")
    return Device(board, sm, memory, jetpack)
