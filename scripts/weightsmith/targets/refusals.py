"""How a format says that it can't hold a model. Needs no numpy, so the host can plan with it."""

from collections.abc import Mapping
from typing import NoReturn

from weightsmith.errors import UserError
from weightsmith.model.foreign import Foreign, formats_claiming
from weightsmith.model.rope import ORIGINAL_CONTEXT, longrope_attention_factor
from weightsmith.model.spec import Spec

TEXT_ONLY = "text_only"


def no_native_writer(spec: Foreign) -> UserError:
    possible = formats_claiming(spec.architecture)
    remedy = " or ".join(f"{name}-* with `options.{name}.converter: upstream`" for name in possible)
    return UserError(
        f"config.json: `{spec.model_type}` is none of Weightsmith's own families, which this needs. "
        f"Ask for {remedy or '`hf`, since no upstream converter knows it either'}."
    )


def refuse_unclaimed(format_name: str, converter: str, spec: Spec | Foreign) -> None:
    if format_name not in formats_claiming(spec.architecture):
        raise UserError(
            f"config.json: {spec.architecture} is unknown to Weightsmith and to {converter}. "
            "`weightsmith inspect` lists the targets that this model can have."
        )


def refuse_losing_vision() -> NoReturn:
    raise UserError(
        "This target can't hold the model's vision part. To convert the language model alone, "
        f"set options.normalize.{TEXT_ONLY}, or pass --text-only to `weightsmith build`."
    )


def inexpressible(runtime: str, what: str, spec: Spec) -> UserError:
    return UserError(
        f"config.json: {runtime} can't express {what} in a {spec.family.model_type} model, and would give wrong "
        "answers without it. Ask for another target; `weightsmith inspect` lists those that this model can have."
    )


def refuse_any(runtime: str, faults: Mapping[str, object], spec: Spec) -> None:
    """Takes what the runtime lacks, each with whether this model has it."""
    for what, applies in faults.items():
        if applies:
            raise inexpressible(runtime, what, spec)


def has_own_attention_factor(spec: Spec) -> bool:
    """Most runtimes derive long rope's from the two context lengths, and take no other."""
    if spec.rope.kind != "longrope":
        return False
    original = spec.rope.scaling[ORIGINAL_CONTEXT]
    return bool(spec.rope.scaling["attention_factor"] != longrope_attention_factor(spec.context / original, original))
