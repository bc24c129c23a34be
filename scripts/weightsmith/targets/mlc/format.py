"""MLC's line in the table of formats."""

from typing import TYPE_CHECKING

from weightsmith.model.grid import Grid, Scheme
from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.mlc import support

if TYPE_CHECKING:
    from weightsmith.model.native import Model


def _rehearse(model: "Model") -> None:
    # Imported here because the host has no numpy.
    from weightsmith.targets.mlc.conversation import conversation

    conversation(model, None)


def _scheme(kind: str, options: support.MlcOptions) -> Scheme:
    """MLC stores float32 as bfloat16. Its converter leaves the last code unused, but its kernels decode that too."""
    return Scheme(Grid(support.GROUP, "bfloat16" if "f32" in kind else "float16", zero=7, signed_scales=True))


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
    scheme=_scheme,
    rehearse=_rehearse,
)
