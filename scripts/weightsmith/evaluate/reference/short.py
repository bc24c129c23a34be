"""The step that takes the *short reference* out of the reference: all that does not depend on the evaluation text.

The judges and the sample answers take only that, so another text leaves their keys as they are.
"""

import shutil

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import SHORT


def run(job: Job) -> None:
    """Copies that folder."""
    shutil.copytree(job.inputs / "reference" / SHORT, job.output, copy_function=shutil.copyfile, dirs_exist_ok=True)
