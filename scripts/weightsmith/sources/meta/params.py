"""params.json to a spec. It names no release, so that is read from the tokenizer and the tensors."""

from dataclasses import replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.model.config import MAX_HEAD_DIM, MAX_LAYERS, read_spec
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes
from weightsmith.model.rope import DEFAULT_THETA, llama3_scaling
from weightsmith.model.spec import Spec
from weightsmith.sources.options import NormalizeOptions

UNSUPPORTED = {
    "vision_model": "a vision model",
    "vision_encoder": "a vision model",
    "moe": "a mixture of experts",
    "moe_args": "a mixture of experts",
    "quantization_args": "a quantised model",
    "lora_args": "a model with LoRA layers",
}
# The hidden size and layers of 1B and 3B.
SHAPES_OF_3_2 = ((2048, 16), (3072, 28))
LLAMA1_EPSILON = 1e-6


def read_params(path: Path) -> Fields:
    """Reads params.json, and refuses all but a dense text model with float weights."""
    params = Fields(read_json(path), path.name)
    params = params.section("model") if params.has("model") else params
    kinds = [kind for key, kind in UNSUPPORTED.items() if params.values.get(key)]
    if kinds or params.values.get("vision_chunk_size", -1) not in (-1, None):
        raise UserError(
            f"{path.name}: this is {(kinds or ['a vision model'])[0]}. Use a dense text model's float weights."
        )
    return params


def is_mistral(params: Fields) -> bool:
    """Returns whether the settings are Mistral's, which alone state the size of the MLP."""
    return params.has("hidden_dim")


def stated_spec(params: Fields, vocabulary: int, notes: Notes) -> Spec:
    """Returns the spec as params.json has it, still without the right context and rope scaling."""
    hidden_size, heads = params.size("dim"), params.size("n_heads")
    if not params.has("rope_theta"):
        notes.inferred(f"{params.origin} states no rope_theta, so it is 10000, as in Llama 1 and 2.")
    config = {
        "model_type": "mistral" if is_mistral(params) else "llama",
        "vocab_size": vocabulary,
        "hidden_size": hidden_size,
        "intermediate_size": params.size("hidden_dim") if is_mistral(params) else _mlp_size(params),
        "num_hidden_layers": params.size("n_layers", most=MAX_LAYERS),
        "num_attention_heads": heads,
        "num_key_value_heads": params.size("n_kv_heads", heads),
        "head_dim": params.size("head_dim", hidden_size // heads, most=MAX_HEAD_DIM),
        "rms_norm_eps": params.real("norm_eps", 1e-5),
        "rope_theta": params.real("rope_theta", DEFAULT_THETA),
        "max_position_embeddings": params.size("max_position_embeddings", 32768),
        "sliding_window": params.values.get("sliding_window"),
        "tie_word_embeddings": params.flag("tied_embeddings", False),
    }
    return read_spec(config, notes, params.origin)


def _mlp_size(params: Fields) -> int:
    size = int(min(params.real("ffn_dim_multiplier", 1.0), 64) * (8 * params.size("dim") // 3))
    return size + -size % params.size("multiple_of", 256)


def with_release(
    spec: Spec, params: Fields, options: NormalizeOptions, notes: Notes, *, ranks: bool, tied: bool
) -> Spec:
    """Returns the spec with the context and rope scaling of the release that it seems to be.

    `ranks` says that the tokenizer is Llama 3's.
    """
    scaled = params.flag("use_scaled_rope", False)
    small = tied or (spec.hidden_size, spec.layers) in SHAPES_OF_3_2
    if is_mistral(params):
        release, context = "Mistral, since params.json has hidden_dim", spec.context
    elif scaled and small:
        release, context = "Llama 3.2, since it has scaled rope and a tied head or the shape of 1B or 3B", 131072
    elif scaled:
        release, context = "Llama 3.1 or 3.3, since it has scaled rope and an untied head", 131072
    elif ranks:
        release, context = "Llama 3, since it has tiktoken ranks and no scaled rope", 8192
    elif spec.rope.theta > DEFAULT_THETA:
        release, context = "Code Llama, since it has SentencePiece and a raised rope_theta", 16384
    elif spec.norm_eps == LLAMA1_EPSILON:
        release, context = "Llama 1, since it has SentencePiece and a norm_eps of 1e-6", 2048
    else:
        release, context = "Llama 2, since it has SentencePiece", 4096
    if options.context is None:
        notes.inferred(f"This is {release}. So its context is {context}; options.normalize.context overrides that.")
    rope = spec.rope
    if scaled or options.rope_factor:
        factor = float(options.rope_factor or params.real("rope_scaling_factor", 32 if small else 8))
        if options.rope_factor is None and not params.has("rope_scaling_factor"):
            notes.inferred(
                f"params.json states no rope factor. It is {factor:g}, as published for {release.partition(',')[0]}; "
                "options.normalize.rope_factor overrides that."
            )
        rope = replace(rope, kind="llama3", scaling=llama3_scaling(factor))
    return replace(spec, context=options.context or context, rope=rope)
