"""The checkpoint as the native writers get it."""

from pathlib import Path

from weightsmith.jsonfiles import Json
from weightsmith.model.checkpoint import Model, read_any_checkpoint
from weightsmith.model.foreign import Foreign
from weightsmith.targets.routes import no_native_writer, refuse_losing_vision


def read_native(checkpoint: Path) -> Model:
    """The plan refuses the same, but it knows no config behind a URL."""
    model = read_any_checkpoint(checkpoint)
    if isinstance(model.spec, Foreign):
        raise no_native_writer(model.spec)
    assert isinstance(model, Model)
    return model


def read_language_model(checkpoint: Path, params: Json) -> Model:
    """For the formats that hold no vision part."""
    model = read_native(checkpoint)
    if model.vision:
        refuse_losing_vision(params)
    return model
