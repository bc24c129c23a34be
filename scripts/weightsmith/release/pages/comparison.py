"""What `weightsmith compare` prints."""

from weightsmith.base.errors import listing, printable
from weightsmith.host.config.flags import with_flags
from weightsmith.host.ownership import report_paths
from weightsmith.host.snakemake.ending import Ending
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.outcomes import Comparison, Outcome
from weightsmith.release.choosing.differences import difference_from_source, differences_in_words, tasks_in_words
from weightsmith.release.choosing.disagreements import Disagreement, disagreements
from weightsmith.release.pages.figures import long_context_in_words
from weightsmith.release.pages.terminal import MOST_ROWS_SHOWN, doubtful_speeds, quoted, steps_in_words, table

MOST_ROWS_NUMBERED = 60


def comparison_summary(comparison: Comparison, ending: Ending) -> str:
    """Returns the table, the differences, the rows on which the files disagree, the findings and the choice."""
    files = comparison.files
    measured = [(printable(each.name), each.evaluation) for each in files if each.evaluation]
    rows = [(printable(each.name), state_of(each), each.evaluation) for each in files]
    lines = ["", table(("file", "measured"), rows)]
    lines += [f"difference: {printable(text)}" for text in differences_from_first(comparison)]
    if comparison.source:
        lines += [f"score: {name}: {_against_source(gate)}" for name, gate in measured if gate.tasks]
    lines += _rows_in_words(disagreements(comparison))
    lines += [f"long context: {name}: {long_context_in_words(gate)}" for name, gate in measured if gate.kl_by_position]
    lines += [f"finding: {name}: {printable(text)}" for name, gate in measured for text in gate.warnings]
    lines += [f"note: {name}: {text}" for name, gate in measured for text in gate.notes]
    lines += doubtful_speeds({name: gate.speed for name, gate in measured if gate.speed}, ending.started_at)
    lines += [f"warning: {event.message}" for event in ending.events if event.status == "warning"]
    lines += [f"recommended: {printable(each.name)}. {each.recommended}" for each in files if each.recommended]
    lines.append(steps_in_words(ending.events))
    lines += [f"error: {printable(each.name)}: {_as_lines(with_flags(each.error))}" for each in files if each.error]
    return "\n".join(lines)


def state_of(file: Outcome) -> str:
    """Returns how a file was measured, in a word or two."""
    if file.evaluation is None:
        return "not compared"
    return "over budget" if file.evaluation.missed_budgets else file.evaluation.level


def differences_from_first(comparison: Comparison) -> list[str]:
    """Returns a line for each later file that was measured."""
    measured = [(each.name, each.evaluation) for each in comparison.files if each.evaluation]
    return [
        f"{name} against {measured[0][0]}: {text}"
        for name, gate in measured[1:]
        if (text := differences_in_words(measured[0][1], gate))
    ]


def _against_source(gate: Evaluation) -> str:
    difference = difference_from_source(gate)
    assert gate.tasks and difference
    return f"{gate.tasks.in_words()} So it is {tasks_in_words(difference)}."


def _rows_in_words(rows: list[Disagreement]) -> list[str]:
    if not rows:
        return []
    lines = [f"rows on which they disagree: {listing((str(each.row) for each in rows), MOST_ROWS_NUMBERED)}"]
    for each in rows[:MOST_ROWS_SHOWN]:
        expected = f", where {quoted(each.expected)} is expected" if each.expected else ""
        lines.append(f"  Row {each.row}, {quoted(each.prompt)}{expected}:")
        lines += [
            f"    {'right' if reply.is_right else 'wrong'}  {printable(reply.name)}: {quoted(reply.text)}"
            for reply in each.replies
        ]
    if len(rows) > MOST_ROWS_SHOWN:
        lines.append(f"  {report_paths()['html']} has all {len(rows)}.")
    return lines


def _as_lines(message: str) -> str:
    """A stranger's file may have put anything into it."""
    return "\n  ".join(printable(line.strip()) for line in message.splitlines())
