"""The toy format's line in the table of formats."""

from dataclasses import dataclass

from weightsmith.records.options import option
from weightsmith.targets.format import Format, Kind, StepCode, Usage


@dataclass(frozen=True)
class ToyOptions:
    greeting: str = option("What the artifact says.", "hello")


TOY = Format(
    name="toy",
    runtime="toy",
    kinds={"f32": Kind(bits=32)},
    families=("llama",),
    steps={
        "targets.toy.convert": StepCode("targets.toy.convert"),
        "evaluate.toy.judge": StepCode("evaluate.formats.toy.judge"),
    },
    usage=lambda kind, files: Usage("sh", f"toy-run {' '.join(files)}"),
    options=ToyOptions,
)
