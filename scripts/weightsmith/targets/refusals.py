"""How a format says that it can't hold a model. Needs no numpy, so the host can plan with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from weightsmith.base.errors import UserError, readable_size
from weightsmith.base.meminfo import read_meminfo
from weightsmith.model.description import Description, is_mxfp4
from weightsmith.model.foreign import upstream_formats
from weightsmith.model.rope import ORIGINAL_CONTEXT, longrope_attention_factor
from weightsmith.model.spec import Spec

TEXT_ONLY = "text_only"


def no_native_writer(spec: Description) -> UserError:
    """Returns the refusal for an architecture that a writer lacks, with the targets that it can have."""
    if spec.embeds:
        return _only_gguf_embeds()
    if is_mxfp4(spec.config):
        return UserError("This model is in MXFP4 already. Ask for `hf`, which vLLM serves as it is, or for gguf-*.")
    possible = upstream_formats(spec)
    remedy = " or ".join(f"{name}-* with `options.{name}.converter: upstream`" for name in possible)
    return UserError(
        f"config.json: `{spec.model_type}` is not a natively supported architecture, which this target needs. "
        f"Ask for {remedy or '`hf`, since no upstream converter knows it either'}."
    )


def refuse_unclaimed(format_name: str, converter: str, spec: Description) -> None:
    """Raises unless the format's upstream converter says that it takes this architecture."""
    if spec.embeds and format_name != "gguf":
        raise _only_gguf_embeds()
    if format_name not in (upstream_formats(spec)):
        raise UserError(
            f"config.json: {spec.architecture} is unknown to Weightsmith and to {converter}. "
            "`weightsmith inspect` lists the targets that this model can have."
        )


def _only_gguf_embeds() -> UserError:
    return UserError("This is an embedding model or reranker, which only gguf-* and hf can hold. Ask for one of those.")


def refuse_too_large(holder: str, needed: int) -> None:
    """Raises where this machine has less than the `needed` bytes, for code that holds a model whole."""
    memory = read_meminfo(Path("/"))
    if needed > (present := memory["MemTotal"] + memory.get("SwapTotal", 0)):
        raise UserError(
            f"This target is written by {holder}, which holds the whole model and needs at least "
            f"{readable_size(needed)} of memory for it. This machine has {readable_size(present)}. Use a larger one, "
            "or ask for gguf-* or vllm-*, which take models of any size."
        )


def refuse_losing_vision(*, lacks_processor: bool = False) -> NoReturn:
    """Raises that the vision part would be lost, and says how to give it up."""
    fault = "This target can't hold the model's vision part."
    if lacks_processor:
        fault = "The source has no preprocessor_config.json, which its vision part needs. Copy it from the original."
    raise UserError(
        f"{fault} To convert the language model alone, "
        f"set options.normalize.{TEXT_ONLY}, or pass --text-only to `weightsmith build`."
    )


def inexpressible(runtime: str, what: str, spec: Spec) -> UserError:
    """Returns the refusal for a runtime that lacks something which this model has."""
    return UserError(
        f"config.json: {runtime} can't express {what} in a {spec.family.model_type} model, and would give wrong "
        "answers without it. Ask for another target; `weightsmith inspect` lists those that this model can have."
    )


def refuse_any(runtime: str, faults: Mapping[str, object], spec: Spec) -> None:
    """Raises for the first of the `faults` that applies. They are what the runtime lacks."""
    for what, applies in faults.items():
        if applies:
            raise inexpressible(runtime, what, spec)


def has_own_attention_factor(spec: Spec) -> bool:
    """Returns whether LongRoPE's factor is not the one that most runtimes derive from the two contexts."""
    if spec.rope.kind != "longrope":
        return False
    original = spec.rope.scaling[ORIGINAL_CONTEXT]
    return bool(spec.rope.scaling["attention_factor"] != longrope_attention_factor(spec.context / original, original))
