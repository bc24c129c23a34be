"""vLLM's line in the table of formats."""

from weightsmith.model.grid import EMBEDDING_AND_HEAD, Scheme
from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.vllm.support import FLOATS, INT4_GRID, MODEL_TYPES

# With the scales. The embedding and the head keep 16 bits.
USUAL_BITS = {"int4": 4.25, "fp8": 8, "nvfp4": 4.5, FLOATS: 16}

VLLM = Format(
    name="vllm",
    runtime="vllm",
    kinds={
        "int4": Kind(bits=4, calibrated=True),
        "fp8": Kind(bits=8),
        "nvfp4": Kind(bits=4.5),
        FLOATS: Kind(bits=16, offered=False),
    },
    # The folder is the canonical checkpoint, but for its matrices.
    families=MODEL_TYPES,
    keeps_other_tensors=True,
    steps={
        "targets.vllm.convert": StepCode("targets.vllm.convert"),
        "evaluate.vllm.judge": StepCode("evaluate.formats.vllm.judge"),
    },
    usage=lambda kind, files: Usage("sh", "vllm serve ."),
    predicted_bytes=lambda kind, weights: weights.bytes_at(USUAL_BITS[kind], 16),
    scheme=lambda kind, options: Scheme(INT4_GRID, EMBEDDING_AND_HEAD),
)
