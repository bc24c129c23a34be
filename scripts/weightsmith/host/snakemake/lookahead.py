"""Looks in the store for a job that is ready, so that one with nothing to compute waits for no queue and no cores.

The jobs' code is imported here only when it is needed, since a run with nothing to do would wait for it.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.host.steps.roles import read_roles
from weightsmith.records.orders import Order


def needs_no_work(job: Any) -> bool:
    """Tells whether a job will only read the store or the shared cache, or repeat why it failed."""
    from weightsmith.host.steps import jobs

    return _ask(jobs.needs_no_work, job)


def is_stored(job: Any) -> bool:
    """Tells whether a job's step is in this machine's store, where it then stays."""
    from weightsmith.host.steps import jobs

    return _ask(jobs.is_stored, job)


def _ask(question: Callable[[Order, Mapping[str, Path], Path], bool], job: Any) -> bool:
    from weightsmith.host.steps.request import read_order

    try:
        return question(read_order(Path(job.params.order)), read_roles(job.params.inputs), Path(job.output[0]))
    # Whatever is wrong, the job itself will say so.
    except (UserError, OSError):
        return False
