"""TensorRT-LLM's line in the table of formats."""

from weightsmith.model.grid import Grid, Scheme
from weightsmith.model.spec import Spec
from weightsmith.quantize.options import QuantizeOptions
from weightsmith.targets.context import within_window
from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.trtllm import support
from weightsmith.targets.trtllm.support import TrtllmOptions

# Phi-3 has the shortest context of the common models: its sliding window.
BUILD_IT = "trtllm-build --checkpoint_dir . --output_dir engine --max_batch_size 1 --max_seq_len 2047"


def _scheme(kind: str, options: TrtllmOptions) -> Scheme | None:
    return Scheme(Grid(options.group_size, "float16"), ["embed_tokens", "lm_head"]) if options.group_size else None


def _option_fault(kind: str, options: TrtllmOptions, quantize: QuantizeOptions) -> str | None:
    if kind == "int4" and options.group_size == 0 and quantize.calibrates:
        return "trtllm-build rounds whole rows itself, so they can't be calibrated. Remove options.trtllm.group_size."
    return None


def _refuse_inexpressible(spec: Spec, kind: str, options: TrtllmOptions) -> None:
    support.refuse_inexpressible(spec, support.with_defaults(kind, options, "native"))


TRTLLM = Format(
    name="trtllm",
    runtime="trtllm",
    # int8 holds 16-bit weights, which the engine's build quantises.
    kinds=dict.fromkeys(("fp16", "bf16", "int8"), Kind(bits=16)) | {"int4": Kind(bits=4, calibrated=True)},
    families=support.FAMILIES,
    steps={
        "targets.trtllm.convert": StepCode("targets.trtllm.convert"),
        "evaluate.trtllm.judge": StepCode("evaluate.formats.trtllm.judge"),
    },
    usage=lambda kind, files: Usage("sh", BUILD_IT),
    predicted_bytes=lambda kind, weights: weights.bytes_at(4.25 if kind == "int4" else 16, 16, unties=True),
    options=TrtllmOptions,
    with_defaults=support.with_defaults,
    longest_context=within_window,
    scheme=_scheme,
    option_fault=_option_fault,
    refuse_inexpressible=_refuse_inexpressible,
)
