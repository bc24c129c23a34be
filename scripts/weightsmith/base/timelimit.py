"""A time limit on a program that came with the user's files, such as a chat template or a regular expression."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from weightsmith.base.errors import UserError


class _Overtime(BaseException):
    """No `Exception`, which Jinja and the callers take for a fault of the template."""


def _give_up(*_: object) -> NoReturn:
    raise _Overtime


@contextmanager
def time_limit(seconds: float, refusal: str) -> Iterator[None]:
    """Raises a UserError with `refusal` after this much CPU time, so a busy machine refuses nothing."""
    before = signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    except _Overtime:
        raise UserError(refusal) from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
