"""Refuses a result whose folder would hold or replace files of the user's."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.config.addresses import local_folder, parse_source
from weightsmith.host.config.checking import ModelConfig
from weightsmith.host.locations import HANDOFF, result_folder
from weightsmith.host.ownership import made_in, refuse_working_inside, refuse_writing_inside
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.records.orders import LocalOrder

RENAME = "Give the model another name (`--name`, or its key in the config), or run from another folder."


def refuse_working_in_a_source(models: Collection[ModelConfig]) -> None:
    """Refuses a working folder within a local source, before anything is written there, logs included."""
    folders = []
    for source in (each for model in models for each in (model.source, model.options.normalize.base) if each):
        # The model's own plan says what is wrong with its source.
        with suppress(UserError, OSError):
            folders.append(local_folder(parse_source(source)))
    refuse_working_inside(filter(None, folders))


def refuse_taken_places(models: Collection[PlannedModel]) -> None:
    """Refuses each target whose folder is not ours, lies in a source or holds one."""
    sources = {folder for model in models for folder in model.survey.folders}
    for model in models:
        for target in model.targets:
            try:
                if target in model.handed_over:
                    _check_place(model, HANDOFF / model.name, sources)
                if target not in model.deferred:
                    _check_place(model, result_folder(model.name, target), sources)
            except (UserError, OSError) as error:
                model.refuse(target, str(error))


def _check_place(model: PlannedModel, folder: Path, sources: Collection[Path]) -> None:
    # One model's result may be another's source.
    refuse_writing_inside(folder.parent, sources, RENAME)
    local = [given.order for role, given in model.survey.inputs.items() if role in model.survey.layouts]
    files = (Path(path) for order in local if isinstance(order, LocalOrder) for path in order.paths.values())
    if folder.exists() and any(folder.resolve() in (path.parent.resolve(), *path.resolve().parents) for path in files):
        raise UserError(f"{folder} holds this model's source, which its result would replace. {RENAME}")
    made_in(folder)
