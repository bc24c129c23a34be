"""The checkpoint as the native writers get it."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import Model, read_any_checkpoint
from weightsmith.model.foreign import Foreign
from weightsmith.targets.refusals import TEXT_ONLY, no_native_writer, refuse_losing_vision


def read_language_model(checkpoint: Path, params: Json, *, holds_vision: bool = False) -> Model:
    """The plan refuses the same, but it knows no config behind a URL."""
    model = read_any_checkpoint(checkpoint)
    if isinstance(model.spec, Foreign):
        raise no_native_writer(model.spec)
    assert isinstance(model, Model)
    if model.has_vision and not holds_vision and not params[TEXT_ONLY]:
        refuse_losing_vision()
    return model
