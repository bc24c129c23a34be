"""The sizes of a model that bear on an engine's memory, worked out from its config before any weights are read."""

from dataclasses import dataclass

from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import Description
from weightsmith.model.gguf.cache import BYTES_A_STATE_VALUE, BYTES_A_VALUE, SequenceMemory
from weightsmith.model.spec import Spec
from weightsmith.targets.edgellm.support import MODEL_TYPES, SIZE_KEYS

# Nemotron-H spells its layers as letters.
PATTERN_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
# What Edge-LLM takes it to be.
UNSTATED_CONTEXT = 4096


@dataclass(frozen=True)
class ModelShape:
    """A language model without its vision part. Norms and biases are too small to count."""

    layer_parameters: int
    """With all experts, since all of them are in memory."""
    table_parameters: int
    """Of the embedding, and again of the head."""
    tied: bool
    lookup_parameters: int
    """Of a second table, from which Gemma feeds each layer."""
    sequence: SequenceMemory
    context: int
    vocab_size: int
    heads: int
    mlp_width: int
    """The values that the widest MLP holds for a token, in the experts that it goes through."""

    @property
    def parameters(self) -> int:
        """Returns the number of weights, with a tied head counted once."""
        return self.layer_parameters + self.table_parameters * (1 if self.tied else 2) + self.lookup_parameters


@dataclass(frozen=True)
class _Part:
    """What attention, a recurrent mixer or an MLP adds."""

    parameters: int = 0
    cached: int = 0
    cached_in_window: int = 0
    state: int = 0
    width: int = 0


def model_shape(spec: Description, *, roughly: bool = False) -> ModelShape | None:
    """Returns the shape of an architecture that a vendor's builder takes, if its config states the sizes.

    With `roughly` any other counts as plain attention, which is enough where the files give the weights' size.
    """
    text = spec.config.get("text_config") or spec.config
    if not (roughly or isinstance(spec, Spec) or spec.model_type in MODEL_TYPES) or not all(map(text.get, SIZE_KEYS)):
        return None
    parts = [part for number, kind in enumerate(_layer_kinds(text)) for part in _layer(text, number, kind)]
    hidden, fed = text["hidden_size"], text.get("hidden_size_per_layer_input", 0) * len(_layer_kinds(text))
    sliding_bytes = BYTES_A_VALUE * sum(part.cached_in_window for part in parts)
    sequence = SequenceMemory(
        bytes_a_token=BYTES_A_VALUE * sum(part.cached for part in parts),
        window=(spec.sliding_window or spec.context or 0) if sliding_bytes else 0,
        state_bytes=BYTES_A_STATE_VALUE * sum(part.state for part in parts),
        sliding_bytes_a_token=sliding_bytes,
    )
    return ModelShape(
        layer_parameters=sum(part.parameters for part in parts) + 3 * fed * hidden,
        table_parameters=spec.vocab_size * hidden,
        tied=bool(spec.config.get("tie_word_embeddings", text.get("tie_word_embeddings", "gemma" in spec.model_type))),
        lookup_parameters=text.get("vocab_size_per_layer_input", spec.vocab_size) * fed,
        sequence=sequence,
        context=spec.context or UNSTATED_CONTEXT,
        vocab_size=spec.vocab_size,
        heads=text["num_attention_heads"],
        mlp_width=max((part.width for part in parts), default=0),
    )


def _layer_kinds(text: Json) -> list[str]:
    if pattern := text.get("hybrid_override_pattern"):
        return [PATTERN_LETTERS.get(letter, letter) for letter in pattern]
    if kinds := text.get("layers_block_type"):
        return [{"linear_attention": "mamba", "full_attention": "attention"}.get(kind, kind) for kind in kinds]
    return list(text.get("layer_types") or ["full_attention"] * text.get("num_hidden_layers", 0))


def _layer(text: Json, number: int, kind: str) -> list[_Part]:
    """Nemotron-H's layers have one part each, and all others a mixer and an MLP."""
    hidden, inner = text["hidden_size"], text.get("intermediate_size", 0)
    is_shared = number >= len(_layer_kinds(text)) - text.get("num_kv_shared_layers", 0)
    match kind:
        case "mamba":
            return [_mamba(text)]
        case "attention":
            return [_attention(text, number, kind, is_shared=False)]
        case "mlp":
            return [_Part(2 * hidden * inner, width=inner)]
        case "moe":
            return [_experts(text, matrices=2)]
    parts = [_delta_rule(text) if kind == "linear_attention" else _attention(text, number, kind, is_shared=is_shared)]
    experts = _Part() if number in (text.get("mlp_only_layers") or ()) else _experts(text, matrices=3)
    # Gemma has its experts beside an MLP.
    if not experts.parameters or text.get("enable_moe_block"):
        inner *= 2 if is_shared and text.get("use_double_wide_mlp") else 1
        parts.append(_Part(3 * hidden * inner, width=inner))
    return [*parts, experts]


def _attention(text: Json, number: int, kind: str, *, is_shared: bool) -> _Part:
    """A layer that `is_shared` reads an earlier one's keys and values."""
    hidden, heads, slides = text["hidden_size"], text["num_attention_heads"], kind == "sliding_attention"
    size, kv_heads = text.get("head_dim") or hidden // heads, text.get("num_key_value_heads") or heads
    keys_are_values = not slides and text.get("attention_k_eq_v")
    if not slides:
        own = {int(key): value for key, value in (text.get("per_layer_config") or {}).items()}.get(number, {})
        size = own.get("head_dim") or text.get("global_head_dim") or size
        older = text.get("num_global_key_value_heads") if keys_are_values else None
        kv_heads = own.get("num_key_value_heads") or older or kv_heads
    cached = 0 if is_shared else 2 * kv_heads * size
    outputs = heads * size * (3 if text.get("attn_output_gate") else 2) + cached // (2 if keys_are_values else 1)
    return _Part(hidden * outputs, cached_in_window=cached) if slides else _Part(hidden * outputs, cached)


def _delta_rule(text: Json) -> _Part:
    key_size = text.get("linear_key_head_dim", 0)
    keys = text.get("linear_num_key_heads", 0) * key_size
    values = text.get("linear_num_value_heads", 0) * text.get("linear_value_head_dim", 0)
    convolved = 2 * keys + values
    state = values * key_size + convolved * (text.get("linear_conv_kernel_dim", 4) - 1)
    return _Part(text["hidden_size"] * (convolved + 2 * values), state=state)


def _mamba(text: Json) -> _Part:
    inner, size = text.get("mamba_num_heads", 0) * text.get("mamba_head_dim", 0), text.get("ssm_state_size", 0)
    convolved = inner + 2 * text.get("n_groups", 1) * size
    state = inner * size + convolved * (text.get("conv_kernel", 4) - 1)
    return _Part(text["hidden_size"] * (convolved + 2 * inner), state=state)


def _experts(text: Json, *, matrices: int) -> _Part:
    count = text.get("num_experts") or text.get("num_local_experts") or text.get("n_routed_experts") or 0
    inner = text.get("moe_intermediate_size") or 0
    shared = text.get("shared_expert_intermediate_size") or text.get("moe_shared_expert_intermediate_size") or 0
    chosen = text.get("num_experts_per_tok") or text.get("top_k_experts") or 0
    return _Part(text["hidden_size"] * (matrices * (count * inner + shared) + count), width=chosen * inner + shared)
