"""What a format declares about itself. Planning, disk estimates, `inspect`, cards and `reproduce` all read this.

No cached step imports a format's record, so a change to one reruns nothing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import Description
from weightsmith.model.grid import Scheme
from weightsmith.model.spec import Spec
from weightsmith.quantize.options import QuantizeOptions
from weightsmith.records.notes import StepNotes
from weightsmith.records.options import NoOptions, Route, stated
from weightsmith.targets.sizes import Weights

if TYPE_CHECKING:
    from weightsmith.model.checkpoint import AnyModel
    from weightsmith.model.native import Model


@dataclass(frozen=True)
class StepCode:
    module: str
    """Below `weightsmith`. It has a function `run(job)`."""
    bit_stable: bool = True
    """Whether every machine gives the same bytes. Timing kernels, or summing in the processor's order, does not."""
    uses_launcher: bool = False
    """It may run on a GPU or in a vendor's image, where `launch.py` starts it."""
    resumes: bool = False
    """It goes on from what an interrupted run has left in its output."""


@dataclass(frozen=True)
class Kind:
    bits: float
    """The fewest bits that a weight takes on disk."""
    dialect: str = ""
    """The start of its name, where the format has several groups of kinds, such as `portable-`."""
    native_only: bool = False
    offered: bool = True
    """False for one that is only a step on the way to others."""
    calibrated: bool = False
    """Whether `options.quantize` bears on it."""


@dataclass(frozen=True)
class Usage:
    """How a model card says to run an artifact from its folder."""

    language: str
    code: str
    task: str = "text-generation"
    """The Hub's `pipeline_tag`."""


@dataclass(frozen=True)
class Contents:
    """What a finished artifact holds, where that may differ from what was asked for."""

    tensor_types: dict[str, float]
    """Each type's share of the weights, the largest first."""
    bits_per_weight: float
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Upstream:
    """The converter of the runtime's own project. model/foreign.jsonl lists the architectures that it claims."""

    title: str
    refuse_options: Callable[[str, Any], None] | None = None
    """Takes the kind and the options, and raises for one that only the native writer has."""
    bytes_held: int = 0
    """The least memory that it takes for each weight, where it holds the whole model."""
    known_fault: Callable[[Description], str | None] | None = None
    """Why a model that it claims would not pass the gate."""
    rehearse: Callable[["AnyModel"], str] | None = None
    """For `inspect`: raises the refusals that need more than the config, and returns what it can't foresee."""


def _unchanged(kind: str, options: Any, route: Route) -> Any:
    return options


def _whole_context(spec: Spec) -> int:
    return spec.context


def _all_options(kind: str, options: Any) -> Json:
    return stated(options)


@dataclass(frozen=True)
class Format:
    name: str
    kinds: Mapping[str, Kind]
    families: Collection[str] | None
    """The model types that its native writer takes. None for any architecture at all."""
    steps: Mapping[str, StepCode]
    """By their stable names, which records hold and which therefore never change."""
    usage: Callable[[str, Sequence[str]], Usage]
    """Takes the kind and the names of the artifact's files."""
    runtime: str
    """The name of the record in evaluate/runtimes/table.py that says how to run it."""
    predicted_bytes: Callable[[str, Weights], float | None] | None = None
    """With the default options. Without this, every weight is taken to have its kind's bits."""
    embedder_usage: Callable[[Sequence[str]], Usage] | None = None
    reranker_usage: Callable[[Sequence[str]], Usage] | None = None
    options: type = NoOptions
    with_defaults: Callable[[str, Any, Route], Any] = _unchanged
    """Fills in the defaults that depend on the kind or the route."""
    step_params: Callable[[str, Any], Json] = _all_options
    """The options that bear on a kind's bytes. The others then change no key."""
    scheme: Callable[[str, Any], Scheme | None] | None = None
    """What the quantiser rounds a calibrated kind onto. None where the format's own tool does the rounding."""
    has_plan: Callable[[str, Any], bool] | None = None
    """In place of a scheme: whether the format's rules give the quantiser a grid for each of that kind's matrices."""
    option_fault: Callable[[str, Any, QuantizeOptions], str | None] | None = None
    """Why the config is not valid for this kind, whatever the model."""
    refuse_inexpressible: Callable[[Any, str, Any], None] | None = None
    """Takes a model's description, the kind and the options. Raises where the runtime would compute it wrongly."""
    longest_context: Callable[[Spec], int] = _whole_context
    """The most tokens on which its runtime computes what the source does."""
    rehearse: Callable[["Model"], None] | None = None
    """For `inspect`: raises the refusals that need more than the config."""
    upstream: Upstream | None = None
    holds_vision: bool = False
    """MiniCPM-V's, and with an upstream converter also those that it has a projector for."""
    keeps_other_tensors: bool = False
    """Whether its native writer passes on the tensors that it does not know, such as a vision tower's."""
    side_files: Callable[[Sequence[str], Sequence[StepNotes]], dict[str, str]] | None = None
    """Texts that go beside the artifact in results/. Takes the names of its files, and what its steps noted."""
    name_files: Callable[[Mapping[str, str], str, str], dict[str, str]] | None = None
    """Renames the artifact's files for results/. Takes them, the model's name and the target's label."""
    contents: Callable[[Mapping[str, Path], str], Contents] | None = None
    """Reads the artifact's headers on the host. Takes its files and the kind."""


@dataclass(frozen=True)
class Target:
    """A format in one of its kinds, such as `gguf-q8_0`."""

    format: Format
    kind: str
    size: str = ""
    """What it is made to fit, where its name says so, as that of `gguf-auto-71mb` does."""

    @property
    def label(self) -> str:
        """Returns what tells it from the format's other targets: its kind, and any size."""
        return f"{self.kind}-{self.size}" if self.size else self.kind

    @property
    def name(self) -> str:
        """Returns the name that a user asks for, such as `gguf-q8_0`."""
        return f"{self.format.name}-{self.label}" if self.kind else self.format.name

    @property
    def traits(self) -> Kind:
        """Returns what the format declares about this kind."""
        return self.format.kinds[self.kind]

    def predicted_bytes(self, weights: Weights) -> float | None:
        """Returns the artifact's size with the default options, or None where that can't be foreseen."""
        if self.format.predicted_bytes:
            return self.format.predicted_bytes(self.kind, weights)
        return weights.bytes_at(self.traits.bits, self.traits.bits)

    @property
    def upstream(self) -> Upstream | None:
        """Returns the upstream converter that can write it, if there is one."""
        return None if self.traits.native_only else self.format.upstream
