"""A decoder's sizes and settings, and the tensors that follow from them."""

import math
from dataclasses import dataclass, field, replace

from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import Description
from weightsmith.model.family import Family
from weightsmith.model.names import EMBEDDING, FINAL_NORM, HEAD, Shape
from weightsmith.model.rope import Rope, rope_config


@dataclass(frozen=True, kw_only=True)
class Spec(Description):
    """What a native family adds to a description. Its config is written from the other fields."""

    config: Json = field(init=False, repr=False, compare=False)
    family: Family
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    norm_eps: float
    rope: Rope
    tied: bool
    biased: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", _config(self))

    def shapes(self) -> dict[str, Shape]:
        """Returns the shape of every tensor of the canonical checkpoint, in the order that the model uses them."""
        shapes: dict[str, Shape] = {EMBEDDING: (self.vocab_size, self.hidden_size)}
        in_a_layer = self._layer_shapes()
        for layer in range(self.layers):
            shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in in_a_layer.items()}
        shapes[FINAL_NORM] = (self.hidden_size,)
        if not self.tied:
            shapes[HEAD] = shapes[EMBEDDING]
        return shapes

    def unfused(self) -> "Spec":
        """Returns the spec as if q, k, v, gate and up were each a tensor of their own."""
        return replace(self, family=replace(self.family, fused={}))

    @property
    def parameters(self) -> int:
        """Returns the number of weights, with a tied head counted once."""
        return sum(math.prod(shape) for shape in self.shapes().values())

    def _layer_shapes(self) -> dict[str, Shape]:
        hidden, inner = self.hidden_size, self.intermediate_size
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        projections = {
            "self_attn.q_proj": (queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, queries),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
        }
        for fused, parts in self.family.fused.items():
            modules = [module for module in projections if module.endswith(parts)]
            rows = sum(projections.pop(module)[0] for module in modules)
            projections[f"{modules[0].split('.')[0]}.{fused}"] = (rows, hidden)
        shapes: dict[str, Shape] = {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
        if self.family.head_norms:
            shapes |= {f"self_attn.{norm}.weight": (self.head_dim,) for norm in ("q_norm", "k_norm")}
        for module, shape in projections.items():
            shapes[f"{module}.weight"] = shape
            if module.endswith((*self.biased, *self.family.fixed_biases)):
                shapes[f"{module}.bias"] = shape[:1]
        return shapes


def size_config(spec: Spec) -> Json:
    """Returns the sizes under transformers' keys, which TensorRT-LLM and MLC have taken over."""
    return {
        "vocab_size": spec.vocab_size,
        "hidden_size": spec.hidden_size,
        "intermediate_size": spec.intermediate_size,
        "num_hidden_layers": spec.layers,
        "num_attention_heads": spec.heads,
        "num_key_value_heads": spec.kv_heads,
    }


def _config(spec: Spec) -> Json:
    """States everything, so that no reader's defaults matter."""
    return {
        "architectures": [spec.family.architecture],
        "model_type": spec.family.model_type,
        **size_config(spec),
        "head_dim": spec.head_dim,
        "hidden_act": "silu",
        "max_position_embeddings": spec.context,
        "rms_norm_eps": spec.norm_eps,
        **rope_config(spec.rope, spec.head_dim, spec.context),
        **({"sliding_window": spec.sliding_window} if spec.family.sliding_window else {}),
        "tie_word_embeddings": spec.tied,
        **{flag: spec.biased.issuperset(names) for flag, names in spec.family.biases.items()},
    }
