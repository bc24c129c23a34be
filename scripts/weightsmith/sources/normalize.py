"""The step that turns any source into the canonical checkpoint."""

import shutil
from pathlib import Path

from weightsmith.errors import CACHE_REMEDY, UserError, readable_size
from weightsmith.model.checkpoint import AnyModel, write_checkpoint
from weightsmith.model.notes import Notes
from weightsmith.sources.reading import read_model
from weightsmith.step import Job, leave_notes


def run(job: Job) -> None:
    notes = Notes()
    model = read_model(job.inputs, job.params, notes)
    _require_space(model, job.output)
    write_checkpoint(model, job.output, job.threads)
    leave_notes({"source": notes.entries})


def _require_space(model: AnyModel, folder: Path) -> None:
    """The plan can't tell how much a quantised file will grow."""
    needed, free = sum(tensor.nbytes for tensor in model.tensors.values()), shutil.disk_usage(folder).free
    if free < needed:
        raise UserError(
            f"The checkpoint needs at least {readable_size(needed)} on the cache's disk, which has "
            f"{readable_size(free)} free. {CACHE_REMEDY}"
        )
