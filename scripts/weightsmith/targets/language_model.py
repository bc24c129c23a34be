"""The checkpoint as the native writers get it."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.model.native import Model, read_with_family
from weightsmith.targets.refusals import TEXT_ONLY, no_native_writer, refuse_losing_vision


def read_language_model(checkpoint: Path, params: Json, *, holds_vision: bool = False) -> Model:
    """Returns a family's model, and refuses any other. The plan does so too, but knows no config behind a URL."""
    model = read_with_family(checkpoint)
    if not isinstance(model, Model):
        raise no_native_writer(model.spec)
    if model.has_vision and not holds_vision and not params[TEXT_ONLY]:
        refuse_losing_vision()
    return model
