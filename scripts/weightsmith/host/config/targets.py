"""The targets that a config can name. A target's name is looked up here."""

import difflib
from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.engines.builders import ENGINE_TARGETS, EngineTarget
from weightsmith.host.config.fit import size_in_name
from weightsmith.targets.format import Target
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.gguf.kinds import AUTO, split_size

AnyTarget = Target | EngineTarget

# For a user who has named only a format.
FIRST_CHOICES = {
    "gguf": "`gguf-q4_k_m`, the usual choice, or `gguf-q8_0`, which loses almost nothing",
    "onnx": "`onnx-int4` or `onnx-fp16`",
    "trtllm": "`trtllm-int4` or `trtllm-fp16`",
    "mlc": "`mlc-q4f16_1`",
    "vllm": "`vllm-int4` or `vllm-fp8`",
    "mlx": "`mlx-int4` or `mlx-int8`",
    "engine": "`engine-llamacpp-q4_k_m` or `engine-fp16`",
}
TARGETS: dict[str, AnyTarget] = {
    **{name: target for name, target in ARTIFACTS.items() if target.traits.offered},
    **ENGINE_TARGETS,
}


def find_target(name: str) -> AnyTarget | None:
    """Returns one of TARGETS, with any size that its name ends in, or None if there is no such target."""
    plain, size = split_size(name)
    try:
        is_known = plain in TARGETS and (not size or size_in_name(size) == size)
    except UserError:
        return None
    return replace(TARGETS[plain], size=size) if is_known else None


def target_named(name: str) -> AnyTarget:
    """Returns the target of a name that has been checked."""
    target = find_target(name)
    assert target is not None, name
    return target


def is_fitted(target: AnyTarget) -> bool:
    """Tells whether a target is gguf-auto, or an engine that is built from it."""
    return (target.kind if isinstance(target, Target) else target.precision) == AUTO


def usual_spelling(name: str) -> str:
    """Returns a target's name in lower case, with `gguf-` before a bare type. Any other name stays as it is."""
    return next((each for each in (name.lower(), f"{GGUF.name}-{name.lower()}") if find_target(each)), name)


def hint_at_target(name: str) -> str:
    """Returns a sentence on what an unknown target may have been meant to be."""
    if first_choices := FIRST_CHOICES.get(name.lower()):
        return f"Name a precision too, such as {first_choices}. `weightsmith targets` lists them all."
    plain, size = split_size(name.lower())
    if size and plain in TARGETS:
        return f"Only a size or a device can follow `{plain}`, as in `{plain}-90mb`."
    nearest = difflib.get_close_matches(name.lower(), TARGETS, 1) or difflib.get_close_matches(
        f"gguf-{name.lower()}", TARGETS, 1, 0.8
    )
    return f"Did you mean `{nearest[0]}`?" if nearest else "`weightsmith targets` lists them all."
