"""A task's regular expressions: refused if they would hang or accept anything, and searched in bounded time."""

import re
from contextlib import AbstractContextManager
from functools import cache

from weightsmith.base.errors import UserError
from weightsmith.base.timelimit import time_limit

MOST_SECONDS = 1
# Repetitions within repetitions take twice as long for each further character of these, when the end does not match.
PROBE_UNITS, PROBE_REPEATS = ("a", "A", "1", " ", "a ", "a,", "1.", "a\n"), 40
LITERAL_START = re.compile(r"\^?([\w :,-]*)")
LOOKS_FOR_ABSENCE = re.compile(r"\(\?<?!")


def refuse_unfit_pattern(pattern: str, place: str) -> None:
    """Refuses a pattern that is not valid, could hang, or would match any answer."""
    with in_bounded_time(place):
        try:
            accepts_anything = _accepts_anything(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"{place}: `expected` is not a valid regular expression: {error}.") from None
    if accepts_anything:
        raise UserError(f"{place}: its pattern is found in any answer, even an empty one. Make it ask for something.")


@cache
def _accepts_anything(pattern: str) -> bool:
    start = LITERAL_START.match(pattern)
    probes = [f"{start[1] if start else ''}{unit * PROBE_REPEATS}\0" for unit in PROBE_UNITS]
    found = [re.search(pattern, probe) for probe in ("", *probes)]
    return all(found) and not LOOKS_FOR_ABSENCE.search(pattern)


def in_bounded_time(place: str) -> AbstractContextManager[None]:
    """Returns a context in which a search that takes too long becomes an error for this row."""
    return time_limit(
        MOST_SECONDS,
        f"{place}: its pattern can take hours on an answer that does not match. Leave out repetition within "
        r"repetition: write [\w\s]+ for (\w+\s?)+, for example.",
    )
