"""MLC's line in the table of formats."""

from typing import TYPE_CHECKING

from weightsmith.model.grid import Scheme
from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.mlc import support

if TYPE_CHECKING:
    from weightsmith.model.native import Model


def _rehearse(model: "Model") -> None:
    # Imported here because the host has no numpy.
    from weightsmith.targets.mlc.conversation import conversation

    conversation(model, None)


MLC = Format(
    name="mlc",
    runtime="mlc",
    kinds={"q0f16": Kind(bits=16)} | dict.fromkeys(("q4f16_1", "q4f32_1"), Kind(bits=4.5, calibrated=True)),
    families=support.FAMILIES,
    steps={
        "targets.mlc.convert": StepCode("targets.mlc.convert"),
        "evaluate.mlc.judge": StepCode("evaluate.formats.mlc.judge"),
    },
    usage=lambda kind, files: Usage("sh", "mlc_llm chat ."),
    options=support.MlcOptions,
    refuse_inexpressible=lambda spec, kind, options: support.refuse_inexpressible(spec, options),
    longest_context=support.longest_context,
    scheme=lambda kind, options: Scheme(support.grid_of(kind)),
    rehearse=_rehearse,
)
