"""Asks a server again after a fault that may pass, and waits as long as the server says."""

import re
from collections.abc import Callable
from typing import TypeVar

import tenacity

from weightsmith.base.step import PROGRESS_MARK

T = TypeVar("T")

ATTEMPTS = 6
# The Hub counts requests in windows of five minutes.
LONGEST_PAUSE = 330
TOO_MANY_REQUESTS = 429
PASSING_STATUSES = (408, 425, TOO_MANY_REQUESTS, 500, 502, 503, 504)


def with_retries(
    ask: Callable[[], T],
    errors: tuple[type[Exception], ...],
    *,
    attempts: int = ATTEMPTS,
    progress: Callable[[], int] = lambda: 0,
) -> T:
    """Returns what `ask` gives, pausing 1, 2, 4… seconds after each of `errors`. The last one is raised.

    An error that holds a server's `response` is retried only if its status may pass. An attempt that has raised
    `progress` starts the count again.
    """
    reached = progress()

    def may_pass(error: BaseException) -> bool:
        response = getattr(error, "response", None)
        return isinstance(error, errors) and (response is None or response.status_code in PASSING_STATUSES)

    def restart_count_on_progress(state: tenacity.RetryCallState) -> None:
        nonlocal reached
        before, reached = reached, progress()
        if reached > before:
            state.attempt_number = 1

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(may_pass),
        after=restart_count_on_progress,
        stop=tenacity.stop_after_attempt(attempts),
        wait=lambda state: max(tenacity.wait_exponential()(state), _asked_pause(state)),
        before_sleep=_announce_long_pause,
        reraise=True,
    )
    return retrying(ask)


def _asked_pause(state: tenacity.RetryCallState) -> int:
    """Returns the seconds that the server asks for. `RateLimit` comes with every answer, so only a 429's counts."""
    assert state.outcome
    response = getattr(state.outcome.exception(), "response", None)
    if response is None:
        return 0
    limit = response.headers.get("RateLimit", "") if response.status_code == TOO_MANY_REQUESTS else ""
    renewal = re.search(r";\s*t=(\d{1,9})", limit)
    later = re.fullmatch(r"\d{1,9}", response.headers.get("Retry-After", ""))
    return min(max(int(renewal[1]) + 1 if renewal else 0, int(later[0]) if later else 0), LONGEST_PAUSE)


def _announce_long_pause(state: tenacity.RetryCallState) -> None:
    if (asked := _asked_pause(state)) > tenacity.wait_exponential()(state):
        print(f"{PROGRESS_MARK}waiting {asked} s, as the server asks", flush=True)
