"""vLLM's line in the table of formats."""

from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.grid import EMBEDDING_AND_HEAD, Scheme
from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.vllm.schemes import INT4_GRID
from weightsmith.targets.vllm.support import takes_foreign

VLLM = Format(
    name="vllm",
    kinds={"int4": Kind(bits=4, calibrated=True), "fp8": Kind(bits=8), "nvfp4": Kind(bits=4.5)},
    # The folder is the canonical checkpoint, but for its matrices.
    families=tuple(BY_MODEL_TYPE),
    takes_foreign=takes_foreign,
    steps={
        "targets.vllm.convert": StepCode("targets.vllm.convert"),
        "evaluate.vllm.judge": StepCode("evaluate.formats.vllm.judge"),
    },
    usage=lambda kind, files: Usage("sh", "vllm serve ."),
    scheme=lambda kind, options: Scheme(INT4_GRID, EMBEDDING_AND_HEAD),
)
