"""What the summaries of a build and of a comparison have in common."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from weightsmith.base.errors import printable
from weightsmith.host.snakemake.ledger import Event
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.speed import Speed
from weightsmith.release.pages.figures import COLUMNS, columns_of, shown_figures, speed_conditions, was_crowded

MOST_ROWS_SHOWN, LONGEST_QUOTE = 10, 60


def table(titles: tuple[str, str], rows: Sequence[tuple[str, str, Evaluation | None]]) -> str:
    """Takes each file's name, its state and any figures, and the titles of the first two columns."""
    keys = columns_of(gate for _, _, gate in rows if gate)
    cells = [[name, state, *(shown_figures(gate)[key] if gate else "" for key in keys)] for name, state, gate in rows]
    return tabulate(cells, [*titles, *(COLUMNS[key].title for key in keys)], disable_numparse=True)


def steps_in_words(events: Sequence[Event]) -> str:
    """Returns the line that counts a run's steps."""
    counts = Counter(event.status for event in events)
    return f"steps: {counts['ran']} ran, {counts['cached']} cached"


def doubtful_speeds(speeds: Mapping[str, Speed], started_at: str) -> list[str]:
    """Returns a note on each speed that this run did not measure, or not on an idle machine."""
    results: dict[str, list[str]] = {}
    for result, speed in speeds.items():
        is_earlier = speed.get("measured_at", "") < started_at
        if is_earlier or was_crowded(speed):
            when = ("in an earlier run, " if is_earlier else "") + speed_conditions(speed)
            results.setdefault(when, []).append(result)
    return [f"note: the speed of {', '.join(names)} was measured {when}." for when, names in results.items()]


def quoted(text: str) -> str:
    """Returns the start of a prompt or an answer, on one line."""
    text = " ".join(text.split())
    return f'"{printable(text[:LONGEST_QUOTE])}{"…" if len(text) > LONGEST_QUOTE else ""}"'
