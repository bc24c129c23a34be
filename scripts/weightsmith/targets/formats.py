"""The formats, each with `KINDS`, `step_params` and `refuse_inexpressible`. Needs no numpy."""

from weightsmith.jsonfiles import Json
from weightsmith.model.foreign import Foreign
from weightsmith.model.spec import Spec
from weightsmith.targets.gguf import support as gguf
from weightsmith.targets.mlc import support as mlc
from weightsmith.targets.onnx import support as onnx
from weightsmith.targets.routes import (
    TEXT_ONLY,
    goes_upstream,
    no_native_writer,
    refuse_losing_vision,
    refuse_unclaimed,
)
from weightsmith.targets.trtllm import support as trtllm

FORMATS = {"gguf": gguf, "onnx": onnx, "trtllm": trtllm, "mlc": mlc}


def text_only(options: Json) -> Json:
    """As a step's parameter."""
    return {TEXT_ONLY: True} if options["normalize"].get(TEXT_ONLY) else {}


def step_params(target: str, options: Json) -> Json:
    name, _, kind = target.partition("-")
    params: Json = FORMATS[name].step_params(kind, options[name])
    return params | text_only(options)


def refuse_impossible(target: str, spec: Spec | Foreign, options: Json, *, has_vision: bool) -> None:
    if target == "hf":
        return
    name, params = target.partition("-")[0], step_params(target, options)
    if goes_upstream(target, spec, options):
        refuse_unclaimed(name, spec)
        FORMATS[name].refuse_for_upstream(params)
    elif isinstance(spec, Foreign):
        raise no_native_writer(spec)
    else:
        FORMATS[name].refuse_inexpressible(spec, params)
    if has_vision:
        refuse_losing_vision(name, spec, params)
