"""Which method has rounded a result's weights, by the steps that ran. The options only say what was asked for."""

from collections.abc import Mapping, Sequence

from weightsmith.records.steps import Step, StoredStep
from weightsmith.targets.format import Target

GPTQ, IMATRIX, RTN = "gptq", "imatrix", "rtn"
KEPT = "kept"
"""Most of the codes are the source's own, whichever method has rounded the other matrices."""
TEXT_STEP = "quantize.text"
CALIBRATING_STEPS = (TEXT_STEP, "targets.gguf.imatrix")
# The types of GGUF that take no notice of a measurement.
PLAINLY_ROUNDED = {"F32", "F16", "BF16", "Q8_0", "MXFP4", "TQ1_0", "TQ2_0"}
METHOD_NOTES = {
    GPTQ: "Its weights were rounded by Weightsmith, with GPTQ.",
    IMATRIX: "Its weights were rounded by llama-quantize, with an importance matrix.",
}


def method_of(target: Target, steps: Sequence[StoredStep], tensor_types: Mapping[str, float]) -> str:
    """Returns the method that has shaped the weights. That a measurement was made does not say that one has."""
    ran = {step.step for step in steps}
    if not target.traits.calibrated or ran.isdisjoint(CALIBRATING_STEPS):
        return RTN
    if any(step.notes.nothing_calibrated for step in steps):
        return RTN
    if tensor_types and tensor_types.keys() <= PLAINLY_ROUNDED:
        return RTN
    return GPTQ if "quantize.round" in ran else IMATRIX


def method_to_ask_for(recorded: str, steps: Sequence[Step]) -> str:
    """Returns the value of options.quantize.method that runs a record's steps again.

    An importance matrix is asked for as calibration, or by naming a text for it.
    """
    return GPTQ if recorded == GPTQ or any(step.step == TEXT_STEP for step in steps) else RTN
