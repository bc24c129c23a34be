"""What a runtime declares about itself. The rules that measure and answer, and `serve`, all read this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.runtimes.serving import Offer, Served
from weightsmith.targets.format import StepCode

Describe = Callable[[Mapping[str, Path], int | None], Served]
"""Takes a result's files by their names, and any context that it was fitted for."""


@dataclass(frozen=True)
class Server:
    """An OpenAI-compatible server."""

    module: str
    """Below `weightsmith`. Its `run(job)` becomes the server, and takes a `Serving` as its parameters."""
    describe: Describe | None = None
    """None where it serves only engines, which describe themselves."""
    image: str | None = None
    """The one that it runs in, if that is not its runtime's. An engine's server runs in the engine's image."""
    takes_key: bool = True
    client_key: Callable[[str], str] = str
    """Takes the server's API key, and returns what a client must send."""
    offer: Callable[[Callable[[str], Json]], Offer] | None = None
    """Asks the running server, through a function that gets a path, since the user's flags may have changed much."""


@dataclass(frozen=True)
class Runtime:
    name: str
    """As a format's record names it. An engine has the runtime of its builder's name."""
    title: str
    image: str
    """The one that its adapter runs in."""
    adapter: str
    """The module, below `weightsmith`, whose `run(job)` hands an `Adapter` to `run_adapter`."""
    server: Server | None = None
    is_timed: bool = False
    """Its adapter has `follow`, and loads quickly. So the speed and the sample answers are steps of their own."""

    @property
    def serving_image(self) -> str | None:
        """Returns the image from which its format's artifacts are served, if they can be."""
        return (self.server.image or self.image) if self.server and self.server.describe else None

    @property
    def measuring_step(self) -> str:
        """Names the step that measures an artifact's quality and size."""
        return f"evaluate.{self.name}.measure"

    @property
    def long_context_step(self) -> str:
        """Names the step that measures an artifact's KL by position."""
        return f"evaluate.{self.name}.measure_long_context"

    @property
    def timing_step(self) -> str:
        """Names the step that measures an artifact's speed."""
        return f"evaluate.{self.name}.speed"

    @property
    def sampling_step(self) -> str:
        """Names the step that has an artifact answer the sample questions."""
        return f"evaluate.{self.name}.samples"

    @property
    def answering_step(self) -> str:
        """Names the step that answers an exam's prompts."""
        return f"evaluate.{self.name}.sit"

    @property
    def serving_step(self) -> str:
        """Names the step that becomes its server."""
        return f"evaluate.{self.name}.serve"

    @property
    def steps(self) -> dict[str, StepCode]:
        """Returns the code of each of its steps, by the step's name."""
        timed = (self.timing_step, self.sampling_step) if self.is_timed else ()
        modules = dict.fromkeys(
            (self.measuring_step, self.long_context_step, self.answering_step, *timed), self.adapter
        )
        if self.server:
            modules[self.serving_step] = self.server.module
        return {step: StepCode(module, uses_launcher=True) for step, module in modules.items()}
