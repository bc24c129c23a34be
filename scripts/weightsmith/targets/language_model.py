"""The checkpoint as the native writers get it."""

from pathlib import Path

from weightsmith.jsonfiles import Json
from weightsmith.model.checkpoint import Model, read_any_checkpoint
from weightsmith.model.foreign import Foreign
from weightsmith.targets.routes import no_native_writer, refuse_losing_vision


def read_for(format_name: str, checkpoint: Path, params: Json) -> Model:
    """The plan refuses the same, but it knows no config behind a URL."""
    model = read_any_checkpoint(checkpoint)
    if isinstance(model.spec, Foreign):
        raise no_native_writer(model.spec)
    assert isinstance(model, Model)
    if model.has_vision:
        refuse_losing_vision(format_name, model.spec, params)
    return model
