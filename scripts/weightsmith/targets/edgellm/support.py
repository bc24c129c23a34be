"""Which models TensorRT Edge-LLM runs as they are. Needs no numpy, so the host can plan with it."""

from weightsmith.errors import UserError
from weightsmith.model.spec import Spec
from weightsmith.targets.refusals import refuse_any

FAMILIES = ("llama", "qwen2", "qwen3")
GROUP = 64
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
        f"4-bit matrices whose sides are not a multiple of {GROUP}": kind == "int4"
        and (spec.hidden_size % GROUP or spec.intermediate_size % GROUP),
    }
    refuse_any("TensorRT Edge-LLM", faults, spec)
