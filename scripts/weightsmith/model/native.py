"""A canonical checkpoint with its family's spec, for the code that has to know each layer: our own writers."""

from dataclasses import dataclass, replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.companions import MODULES
from weightsmith.model.config import read_spec
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.spec import Spec


@dataclass(frozen=True)
class Model(AnyModel):
    """A model of one of the families."""

    spec: Spec


def read_checkpoint(folder: Path) -> Model:
    """Reads a family's checkpoint, and refuses any other."""
    model = read_with_family(folder)
    if not isinstance(model, Model):
        raise UserError(
            f"This needs a model of a natively supported architecture, and `{model.spec.model_type}` is not one."
        )
    return model


def read_with_family(folder: Path) -> AnyModel:
    """Reads any checkpoint. That of a family comes as a `Model`, with its tensors in the order of their use."""
    model = read_any_checkpoint(folder)
    if not has_family(folder):
        return model
    spec = read_spec(read_json(folder / CONFIG), Notes())
    return Model(**vars(replace(model, spec=spec, tensors={name: model.tensors[name] for name in spec.shapes()})))


def has_family(folder: Path) -> bool:
    """Returns whether a checkpoint is a text generator of one of the families."""
    return read_json(folder / CONFIG)["model_type"] in BY_MODEL_TYPE and not (folder / MODULES).exists()
