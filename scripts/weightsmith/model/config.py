"""config.json to a family's spec. Needs no numpy, so the host can refuse a model before its download."""

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import MAX_VOCABULARY
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.family import Family
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.rope import read_rope
from weightsmith.model.spec import Spec

MAX_LAYERS = 1024
MAX_HEAD_DIM = 4096
# What transformers gives a Qwen that states none.
USUAL_WINDOW = 4096


def read_family(config: Fields) -> Family:
    """Returns the family of a config's model type, and refuses a type that has none."""
    model_type = config.text("model_type")
    if model_type not in BY_MODEL_TYPE:
        raise UserError(
            f"{config.origin}: `{model_type}` is not a supported family. "
            f"Use a model of one of these: {', '.join(sorted(BY_MODEL_TYPE))}."
        )
    return BY_MODEL_TYPE[model_type]


def read_spec(values: Json, notes: Notes, origin: str = CONFIG) -> Spec:
    """Checks a config of one of the families, and returns its spec. Each default that it takes goes into `notes`."""
    family = read_family(Fields(values, origin))
    for key in sorted(family.defaults.keys() - values.keys()):
        notes.inferred(f"{origin} states no {key}; transformers' default, {family.defaults[key]}, is used.")
    config = Fields({**family.defaults, **values}, origin)
    if config.text("hidden_act", "silu") not in ("silu", "swish"):
        raise config.refusal("hidden_act", f"silu in a {family.model_type} model")
    hidden_size, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.refusal("num_key_value_heads", f"a divisor of the {heads} attention heads")
    head_dim = config.size("head_dim", hidden_size // heads, most=MAX_HEAD_DIM)
    context = config.size("max_position_embeddings")
    rope = read_rope(config, head_dim, context, notes)
    if rope.width != head_dim and not family.partial_rope:
        raise UserError(f"{origin}: a {family.model_type} model has no `partial_rotary_factor`. Correct the file.")
    return Spec(
        family=family,
        vocab_size=config.size("vocab_size", most=MAX_VOCABULARY),
        hidden_size=hidden_size,
        intermediate_size=config.size("intermediate_size"),
        layers=config.size("num_hidden_layers", most=MAX_LAYERS),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        context=context,
        norm_eps=config.real("rms_norm_eps"),
        rope=rope,
        tied=config.flag("tie_word_embeddings", False),
        biased=frozenset(name for flag, names in family.biases.items() if config.flag(flag, False) for name in names),
        sliding_window=_sliding_window(config, family, context),
    )


def _sliding_window(config: Fields, family: Family, context: int) -> int | None:
    if not family.sliding_window:
        first = config.values.get("max_window_layers")
        none_slide = isinstance(first, int) and first >= config.size("num_hidden_layers")
        # A null turns the window off, and one as long as the context never hides a token.
        window = config.values.get("sliding_window", USUAL_WINDOW)
        hides = window is not None and not (isinstance(window, int | float) and window >= context)
        if config.flag("use_sliding_window", False) and hides and not none_slide:
            raise config.refusal("use_sliding_window", "false, since windows in only some layers are not supported")
        return None
    size = config.size("sliding_window", context)
    return size if size < context else None
