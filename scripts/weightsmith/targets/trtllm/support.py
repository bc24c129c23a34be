"""TensorRT-LLM's options, and which models both 0.12 and 1.2 load. Needs no numpy."""

from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.model.spec import Spec
from weightsmith.model.tables import by_model_type
from weightsmith.records.options import Route, option
from weightsmith.targets.refusals import has_own_attention_factor, refuse_any

SMALLEST_GROUP = 64
FAMILIES = by_model_type(Path(__file__).with_suffix(".jsonl"))
"""Each with the `rope_kinds` that TensorRT-LLM computes for it, and its own keys of the `config`."""


@dataclass(frozen=True)
class TrtllmOptions:
    tensor_parallel: int = option("The number of GPUs to split the model over.", 1, minimum=1)
    group_size: int | None = option("How many 4-bit weights share a scale; 0 for a whole row.", enum=[0, 64, 128])


def with_defaults(kind: str, options: TrtllmOptions, route: Route) -> TrtllmOptions:
    """Returns the options with a group size for int4, and with none for any other kind."""
    if kind != "int4":
        return replace(options, group_size=None)
    return replace(options, group_size=SMALLEST_GROUP) if options.group_size is None else options


def ungrouped_size(spec: Spec, options: TrtllmOptions) -> int | None:
    """Returns a side of one rank's matrices that is not a multiple of the group size, as the kernels need it."""
    ranks, group = options.tensor_parallel, options.group_size or 1
    queries, keys = spec.heads // ranks * spec.head_dim, max(1, spec.kv_heads // ranks) * spec.head_dim
    sizes = (spec.hidden_size, spec.intermediate_size // ranks, queries, queries + 2 * keys)
    return next((size for size in sizes if size % group), None)


def refuse_inexpressible(spec: Spec, options: TrtllmOptions) -> None:
    """Raises where TensorRT-LLM would compute this model wrongly, or the options do not fit it."""
    family = spec.family.model_type
    if family not in FAMILIES:
        raise UserError(f"config.json: TensorRT-LLM 0.12, which Jetsons run, has no {family}. Ask for another target.")
    faults = {
        f"{spec.rope.kind} rope scaling": spec.rope.kind not in FAMILIES[family]["rope_kinds"],
        "an attention factor of its own": has_own_attention_factor(spec),
        # The context would have to end at the window, and LongRoPE's attention factor is derived from the context.
        "a sliding window beside LongRoPE": spec.sliding_window and spec.rope.kind == "longrope",
        "a partial rotation": spec.rope.width != spec.head_dim,
        f"a head_dim of {spec.head_dim}": family in ("phi3", "qwen2")
        and spec.heads * spec.head_dim != spec.hidden_size,
    }
    refuse_any("TensorRT-LLM", faults, spec)
    if spec.biased:
        raise UserError("config.json: a Llama with biases can't be converted for TensorRT-LLM. Ask for another target.")
    possible = [ranks for ranks in range(1, spec.heads + 1) if _divides(spec, ranks)]
    if options.tensor_parallel not in possible:
        reason = (
            "TensorRT-LLM does not split Phi-3's fused MLP" if spec.family.fused else "It must divide heads and MLP"
        )
        raise UserError(
            f"options.trtllm.tensor_parallel is {options.tensor_parallel}. {reason}, so use one of {possible}."
        )
    if (options.group_size or 0) > SMALLEST_GROUP and (size := ungrouped_size(spec, options)):
        raise UserError(
            f"options.trtllm.group_size is {options.group_size}, and a matrix has a side of {size}, which is not a "
            f"multiple of it. Use {SMALLEST_GROUP}."
        )


def _divides(spec: Spec, ranks: int) -> bool:
    shares_heads = spec.heads % ranks == 0 and (spec.kv_heads % ranks == 0 or ranks % spec.kv_heads == 0)
    return ranks == 1 or (shares_heads and spec.intermediate_size % ranks == 0 and not spec.family.fused)
