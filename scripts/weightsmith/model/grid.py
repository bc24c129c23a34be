"""The values that a quantised format can hold. Needs no numpy, so the host can plan with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from weightsmith.base.jsonfiles import Json

EMBEDDING_AND_HEAD = ("model.embed_tokens", "lm_head")


@dataclass(frozen=True)
class Leeway:
    """The quantiser stays within it, so that the gate can tell its work from damage."""

    row_error: float
    """A row's RMS error over its RMS. Zeros give 1, and a swapped or permuted row 1.4."""
    gain_error: float
    """How far from 1 the factor may be that fits the source's whole matrix best to the rounded one."""


# By the bits of a weight.
LEEWAYS = {2: Leeway(0.8, 0.3), 3: Leeway(0.6, 0.15), 4: Leeway(0.5, 0.1)}
# How much of the leeway may go to making up for the errors of earlier layers.
CORRECTION_SHARE = 0.5


@dataclass(frozen=True)
class Grid:
    """A row is cut into groups. Each group has a scale and an offset, and each weight an unsigned code."""

    group: int
    scale_type: str
    bits: int = 4
    offset: Literal["fixed", "zero_point", "minimum"] = "fixed"
    """A weight is `scale * (code - offset)`, or with a minimum `scale * code + offset`."""
    zero: int = 8
    """A fixed offset."""
    signed_scales: bool = False
    """A fixed offset leaves one side a code more. A negative scale gives that side to the largest weight."""
    levels: list[int] = field(default_factory=list)
    """What each code stands for, in ascending order, where the steps are uneven."""
    block: int = 0
    """How many weights share a block scale `d`, and with a minimum a `dmin`. Only those two are of `scale_type`."""
    multiples: Sequence[float] = field(default_factory=list)
    """In ascending order. In a block, a group's scale is `d` times one of them, and its minimum `-dmin` times one."""
    codebook: str = ""
    """The name of ggml's type, if only certain runs of codes are allowed: see `gguf/codebooks.py`."""

    @property
    def leeway(self) -> "Leeway":
        """Returns how far calibration may move weights on this grid."""
        # A codebook holds about half of the values that its codes could name, for each weight.
        return LEEWAYS[min(self.bits - bool(self.codebook), max(LEEWAYS))]


Plan = dict[str, Grid]
"""A grid for each matrix that is to be rounded."""


@dataclass(frozen=True)
class Scheme:
    """How a target rounds a model."""

    grid: Grid
    wide: Sequence[str] = ()
    """The matrices that are not on the grid, as patterns for the end of their names, less `.weight`."""

    def covers(self, module: str, width: int, *, tied: bool) -> bool:
        """Returns whether a matrix goes onto the grid: its rows hold whole groups, and it is not kept wide."""
        return width % self.grid.group == 0 and not matches_any(unnested(module), self.wide, tied=tied)


def unnested(name: str) -> str:
    """Returns the name that a tensor of a vision model's decoder would have in a plain language model."""
    return name.replace("language_model.", "")


def read_scheme(stated: Json) -> Scheme:
    """Returns a scheme from its fields as JSON, as a step's parameters have them."""
    return Scheme(Grid(**stated["grid"]), stated["wide"])


def matches(module: str, pattern: str) -> bool:
    """Returns whether a pattern, in which `*` stands for anything, matches the last parts of a module's name."""
    return fnmatchcase(f".{module}", f"*.{pattern}")


def matches_any(module: str, patterns: Sequence[str], *, tied: bool = False) -> bool:
    """Returns whether any pattern matches the end of the name. A tied embedding goes by both its names."""
    names = EMBEDDING_AND_HEAD if tied and module in EMBEDDING_AND_HEAD else (module,)
    return any(matches(name, pattern) for name in names for pattern in patterns)
