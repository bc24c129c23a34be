"""Rotary position settings, read from any of their spellings into one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes

DEFAULT_THETA = 10000.0
ORIGINAL_CONTEXT = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rope:
    theta: float
    width: int
    """How many of a head's dimensions rotate."""
    kind: str = "default"
    scaling: Json = field(default_factory=dict)
    """The kind's settings under transformers' names, with every default filled in."""


def llama3_scaling(factor: float, low: float = 1.0, high: float = 4.0, original: int = 8192) -> Json:
    """Returns the settings of llama3 rope scaling, by default with Meta's."""
    return {"factor": factor, "low_freq_factor": low, "high_freq_factor": high, ORIGINAL_CONTEXT: original}


def longrope_attention_factor(stretch: float, original: int) -> float:
    """Returns the factor that LongRoPE takes where the config states none."""
    return math.sqrt(1 + math.log(stretch) / math.log(original)) if stretch > 1 and original > 1 else 1.0


def _read_factor(fields: Fields, width: int, context: int) -> Json:
    return {"factor": fields.real("factor")}


def _read_llama3(fields: Fields, width: int, context: int) -> Json:
    low, high = fields.real("low_freq_factor"), fields.real("high_freq_factor")
    if high <= low:
        raise fields.refusal("high_freq_factor", "above `low_freq_factor`")
    return llama3_scaling(fields.real("factor"), low, high, fields.size(ORIGINAL_CONTEXT))


def _read_longrope(fields: Fields, width: int, context: int) -> Json:
    original = fields.size(ORIGINAL_CONTEXT)
    stretch = fields.real("factor", context / original)
    return {
        "short_factor": fields.reals("short_factor", width // 2),
        "long_factor": fields.reals("long_factor", width // 2),
        "attention_factor": fields.real("attention_factor", longrope_attention_factor(stretch, original)),
        ORIGINAL_CONTEXT: original,
    }


def _read_yarn(fields: Fields, width: int, context: int) -> Json:
    optional = ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim")
    return {
        "factor": fields.real("factor"),
        ORIGINAL_CONTEXT: fields.size(ORIGINAL_CONTEXT, context),
        **{key: fields.real(key) for key in optional if fields.has(key)},
        **({} if fields.flag("truncate", True) else {"truncate": False}),
    }


SCALING_READERS: dict[str, Callable[[Fields, int, int], Json]] = {
    "default": lambda fields, width, context: {},
    "dynamic": _read_factor,
    "linear": _read_factor,
    "llama3": _read_llama3,
    "longrope": _read_longrope,
    "yarn": _read_yarn,
}


def read_rope(config: Fields, head_dim: int, context: int, notes: Notes) -> Rope:
    """Returns a config's rotary settings, in whichever spelling it has them, with every default filled in."""
    fields = _gather(config)
    if not fields.has("rope_theta"):
        notes.inferred(f"{config.origin} states no rope_theta; transformers' default, 10000, is used.")
    if (share := fields.real("partial_rotary_factor", 1.0)) > 1:
        raise fields.refusal("partial_rotary_factor", "at most 1")
    width = int(head_dim * share)
    if width % 2 or not width:
        raise UserError(f"{config.origin}: {width} dimensions of a head can't rotate in pairs. Check its sizes.")
    kind = fields.text("rope_type", fields.text("type", "default")).lower()
    # Phi-3 has called its two lists su, yarn and longrope.
    if kind == "su" or (kind == "yarn" and fields.has("long_factor")):
        notes.repaired(f"Rope scaling `{kind}` is read as longrope, as transformers reads it.")
        kind = "longrope"
    if kind not in SCALING_READERS:
        raise fields.refusal("rope_type" if fields.has("rope_type") else "type", " or ".join(SCALING_READERS))
    if kind == "default" and fields.has("factor") and not (fields.has("rope_type") or fields.has("type")):
        raise fields.refusal("rope_type", "named beside `factor`")
    theta = fields.real("rope_theta", DEFAULT_THETA)
    return Rope(theta, width, kind, SCALING_READERS[kind](fields, width, context))


def _gather(config: Fields) -> Fields:
    """Joins the places where transformers 4 and 5 keep these settings, which must not disagree."""
    top = {key: config.values.get(key) for key in ("rope_theta", "partial_rotary_factor", ORIGINAL_CONTEXT)}
    joined: Json = {}
    for place in (top, config.section("rope_scaling").values, config.section("rope_parameters").values):
        for key, value in place.items():
            if value is None:
                continue
            if key in joined and joined[key] != value:
                raise UserError(
                    f"{config.origin}: `{key}` is given twice, as {joined[key]!r:.40} and as {value!r:.40}, "
                    "and versions of transformers would disagree on it. Remove the wrong one."
                )
            joined[key] = value
    return Fields(joined, config.origin)


def rope_config(rope: Rope, head_dim: int, context: int) -> Json:
    """Returns the config's keys for these settings, as transformers 4 spells them and transformers 5 reads too."""
    config: Json = {"rope_theta": rope.theta, "rope_scaling": None}
    if rope.width != head_dim:
        config["partial_rotary_factor"] = rope.width / head_dim
    if rope.kind == "longrope":
        # Phi-3's config class in transformers 4 takes just these three keys, with the context beside them.
        scaling = {"type": rope.kind, **rope.scaling}
        config[ORIGINAL_CONTEXT] = original = scaling.pop(ORIGINAL_CONTEXT)
        if scaling["attention_factor"] == longrope_attention_factor(context / original, original):
            del scaling["attention_factor"]
        config["rope_scaling"] = scaling
    elif rope.kind != "default":
        config["rope_scaling"] = {"rope_type": rope.kind, **rope.scaling}
    return config
