"""Who writes a target: Weightsmith, an upstream converter, or nobody. Needs no numpy, so the host can plan with it."""

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json
from weightsmith.model.foreign import Foreign
from weightsmith.model.spec import Spec

CONVERTERS = {
    "gguf": "convert_hf_to_gguf.py of llama.cpp build 8646",
    "onnx": "the builder of ONNX Runtime GenAI 0.18",
}
TEXT_ONLY = "text_only"


def has_upstream(target: str) -> bool:
    return target.partition("-")[0] in CONVERTERS and not target.startswith("onnx-portable-")


def goes_upstream(target: str, spec: Spec | Foreign | None, options: Json) -> bool:
    if not has_upstream(target):
        return False
    usual = "upstream" if isinstance(spec, Foreign) else "native"
    return bool(options[target.partition("-")[0]].get("converter", usual) == "upstream")


def no_native_writer(spec: Foreign) -> UserError:
    possible = [name for name in CONVERTERS if spec.is_claimed_for(name)]
    remedy = " or ".join(f"{name}-* with `options.{name}.converter: upstream`" for name in possible)
    return UserError(
        f"config.json: `{spec.model_type}` is none of Weightsmith's own families, which this needs. "
        f"Ask for {remedy or '`hf`, since no upstream converter knows it either'}."
    )


def refuse_unclaimed(format_name: str, spec: Spec | Foreign) -> None:
    if isinstance(spec, Foreign) and not spec.is_claimed_for(format_name):
        raise UserError(
            f"config.json: {spec.architecture} is unknown to Weightsmith and to {CONVERTERS[format_name]}. "
            "`weightsmith inspect` lists the targets that this model can have."
        )


def keeps_vision(format_name: str, spec: Spec | Foreign) -> bool:
    return format_name == "gguf" and isinstance(spec, Spec)


def refuse_losing_vision(format_name: str, spec: Spec | Foreign, params: Json) -> None:
    """For a model that has a vision part."""
    if not keeps_vision(format_name, spec) and not params.get(TEXT_ONLY):
        raise UserError(
            "This target can't hold the model's vision part. To convert the language model alone, "
            f"set options.normalize.{TEXT_ONLY}, or pass --text-only to `weightsmith build`."
        )
