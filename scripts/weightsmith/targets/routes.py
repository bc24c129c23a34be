"""Who writes a target for a model: Weightsmith, an upstream converter, or nobody. Runs on the host too."""

from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.description import Description
from weightsmith.model.foreign import claims_projector
from weightsmith.model.spec import Spec
from weightsmith.records.options import Route
from weightsmith.targets.format import Format, Target, Upstream
from weightsmith.targets.refusals import TEXT_ONLY, no_native_writer, refuse_losing_vision, refuse_unclaimed


def has_native_writer(format_: Format, spec: Description) -> bool:
    """Returns whether Weightsmith writes this format for the model itself. It writes none for an embedding model."""
    return format_.families is None or (spec.model_type in format_.families and not spec.embeds)


def choose_route(target: Target, spec: Description | None, options: Any) -> Route:
    """Returns whose converter writes the target. `spec` is None where the config is not known before it is read."""
    if target.upstream is None:
        return "native"
    chosen: Route | None = options.converter
    return chosen or ("native" if spec is None or has_native_writer(target.format, spec) else "upstream")


def conversion_params(target: Target, route: Route, options: Any, *, text_only: bool) -> Json:
    """Returns a converter's parameters: the kind, and the options that bear on its bytes."""
    settings = target.format.step_params(target.kind, target.format.with_defaults(target.kind, options, route))
    return {"kind": target.kind, **settings, TEXT_ONLY: text_only}


def holds_vision(format_: Format, spec: Description) -> bool:
    """Returns whether the format keeps this model's vision part."""
    if not isinstance(spec, Spec):
        passes_it_on = format_.keeps_other_tensors and has_native_writer(format_, spec)
        return passes_it_on or (format_.holds_vision and claims_projector(spec))
    return format_.holds_vision and has_native_writer(format_, spec)


def refuse_impossible(target: Target, spec: Description, options: Any, *, needs_vision: bool = False) -> None:
    """Raises where nobody can write the target. With `needs_vision`, the vision part must be kept too."""
    format_ = target.format
    if target.upstream and choose_route(target, spec, options) == "upstream":
        refuse_unclaimed(format_.name, target.upstream.title, spec)
        if target.upstream.refuse_options:
            target.upstream.refuse_options(target.kind, options)
    else:
        _refuse_for_native_writer(target, spec, options)
    if needs_vision and not holds_vision(format_, spec):
        refuse_losing_vision()


def refuse_known_fault(upstream: Upstream, spec: Description) -> None:
    """Raises where the converter claims the architecture, but its output would not pass the gate."""
    if upstream.known_fault and (fault := upstream.known_fault(spec)):
        raise UserError(f"config.json: {upstream.title} claims {spec.architecture}, but {fault}. Ask for gguf-*.")


def _refuse_for_native_writer(target: Target, spec: Description, options: Any) -> None:
    format_ = target.format
    if not isinstance(spec, Spec) and not has_native_writer(format_, spec):
        raise no_native_writer(spec)
    # First, since it can say why a family is missing.
    if format_.refuse_inexpressible:
        format_.refuse_inexpressible(spec, target.kind, options)
    if not has_native_writer(format_, spec):
        raise UserError(
            f"config.json: Weightsmith does not write a {spec.model_type} model as {target.name}. "
            "Ask for another target."
        )
