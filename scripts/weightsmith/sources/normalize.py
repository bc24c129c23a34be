"""The step that turns any source into the canonical checkpoint."""

from weightsmith.base.step import Job
from weightsmith.model.notes import Notes
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.records.options import read_options
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.reading import read_model
from weightsmith.sources.writing import write_checkpoint


def run(job: Job) -> None:
    """Makes the canonical checkpoint, and leaves what was repaired or inferred in the step's notes."""
    notes = Notes()
    model = read_model(job.inputs, read_options(NormalizeOptions, job.params), notes)
    write_checkpoint(model, job.output, job.threads, job.inputs)
    leave_notes(StepNotes(source=notes.entries))
