"""Which models TensorRT Edge-LLM runs as they are. Needs no numpy, so the host can plan with it."""

from weightsmith.base.errors import UserError
from weightsmith.model.spec import Spec
from weightsmith.targets.refusals import refuse_any

FAMILIES = ("llama", "qwen2", "qwen3")
# The one size that its 4-bit kernels are compiled for. Its exporter and its builder take any other without a word.
GROUP = 128
EXPORTER = "Edge-LLM's exporter"
# A weight in float16.
EXPORTER_BYTES = 2


def refuse_inexpressible(spec: Spec, kind: str) -> None:
    if spec.model_type not in FAMILIES:
        raise UserError(f"config.json: TensorRT Edge-LLM has no {spec.model_type}. Ask for another builder.")
    faults = {
        f"{spec.rope.kind} rope scaling": spec.rope.kind not in ("default", "llama3"),
        f"a head_dim of {spec.head_dim}": spec.head_dim not in (64, 128),
        "a sliding window": spec.sliding_window,
        "biases": spec.biased,
    }
    refuse_any("TensorRT Edge-LLM", faults, spec)
    row_lengths = (spec.hidden_size, spec.intermediate_size, spec.heads * spec.head_dim)
    if kind == "int4" and (ungrouped := [length for length in row_lengths if length % GROUP]):
        raise UserError(
            f"TensorRT Edge-LLM's 4-bit kernels need rows that are a multiple of {GROUP} long, and this model has rows "
            f"of {ungrouped[0]}. Ask for another builder, such as engine-llamacpp-q4_k_m, or for engine-edgellm-fp16."
        )
