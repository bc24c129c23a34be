"""TensorRT-LLM's line in the table of formats."""

from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.trtllm import support

BUILD_IT = "trtllm-build --checkpoint_dir . --output_dir engine --max_batch_size 1 --max_seq_len 2048"

TRTLLM = Format(
    name="trtllm",
    # All hold 16-bit weights, which the engine's build quantises.
    kinds=dict.fromkeys(("fp16", "bf16", "int8", "int4"), Kind(bits=16)),
    families=tuple(support.ROPE_KINDS),
    steps={
        "targets.trtllm.convert": StepCode("targets.trtllm.convert"),
        "evaluate.trtllm.judge": StepCode("evaluate.formats.trtllm.judge"),
    },
    usage=lambda kind, files: Usage("sh", BUILD_IT),
    options=support.TrtllmOptions,
    refuse_inexpressible=lambda spec, kind, options: support.refuse_inexpressible(spec, options),
)
