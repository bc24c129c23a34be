"""MLC's options, and which models it holds. Needs no numpy, so the host can plan with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from weightsmith.base.errors import UserError
from weightsmith.model.grid import Grid
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.spec import Spec
from weightsmith.model.tables import by_model_type
from weightsmith.records.options import option
from weightsmith.targets.context import within_window
from weightsmith.targets.refusals import has_own_attention_factor, refuse_any

GROUP = 32
FAMILIES = by_model_type(Path(__file__).with_suffix(".jsonl"))
"""Each with the `rope_kinds` that MLC computes for it, and the parts of its tensors' names that are `renamed`."""
LONGEST_PREFILL_CHUNK = 8192
ConversationName = Literal[
    "llama-3_1", "chatml", "phi-3", "phi-4", "tinyllama_v1_0", "llama-2", "mistral_default", "LM"
]


def grid_of(kind: str) -> Grid:
    """Returns a 4-bit kind's grid. MLC stores float32 as bfloat16.

    Its converter leaves the last code unused, but its kernels decode that too.
    """
    return Grid(GROUP, "bfloat16" if "f32" in kind else "float16", zero=7, signed_scales=True)


@dataclass(frozen=True)
class MlcOptions:
    context: int | None = option("The most tokens in a chat.", minimum=1)
    prefill_chunk: int = option(
        "The most tokens of a prompt that are computed at once.", LONGEST_PREFILL_CHUNK, minimum=1
    )
    conv_template: ConversationName | None = option("The conversation template to use where none fits the model's own.")


def longest_context(spec: Spec) -> int:
    """Returns the most tokens on which MLC computes what the source does.

    Only MLC's Mistral has a sliding window. Its LongRoPE goes by the tokens in one step, and not by the position.
    """
    context = spec.context if spec.family.model_type == "mistral" else within_window(spec)
    return min(context, spec.rope.scaling[ORIGINAL_CONTEXT]) if spec.rope.kind == "longrope" else context


def refuse_inexpressible(spec: Spec, options: MlcOptions) -> None:
    """Raises where MLC would compute this model wrongly, or the options do not fit it."""
    family = spec.family.model_type
    if family not in FAMILIES:
        raise UserError(f"config.json: a {family} model can't be converted for MLC. Ask for another target.")
    faults = {
        f"{spec.rope.kind} rope scaling": spec.rope.kind not in FAMILIES[family]["rope_kinds"],
        "an attention factor of its own": has_own_attention_factor(spec),
        "biases": spec.biased and family != "qwen3",
        f"a head_dim of {spec.head_dim}": family in ("phi3", "qwen2")
        and spec.heads * spec.head_dim != spec.hidden_size,
    }
    refuse_any("MLC", faults, spec)
    context = options.context or spec.context
    if context > spec.context:
        raise UserError(f"options.mlc.context is {context}, and the model's has {spec.context} tokens. Lower it.")
    # The default is cut to a shorter context, also where a record states it.
    if options.prefill_chunk > context and options.prefill_chunk != LONGEST_PREFILL_CHUNK:
        raise UserError(
            f"options.mlc.prefill_chunk is {options.prefill_chunk}, and the context has {context} tokens. Lower it."
        )
