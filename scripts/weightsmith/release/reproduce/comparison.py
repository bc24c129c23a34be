"""Holds a rebuilt artifact against its record."""

from collections.abc import Iterator
from dataclasses import dataclass

from weightsmith.base.errors import listing
from weightsmith.host.config.options import GATE_ROLES
from weightsmith.host.config.targets import find_target
from weightsmith.host.steps.table import STEPS
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.keys import key_of
from weightsmith.records.loss import main_figure
from weightsmith.records.releases import UNSTABLE_IN
from weightsmith.records.steps import FETCH_STEP, GATE_STEP_PREFIX, Step
from weightsmith.records.verdict import Figures
from weightsmith.release.reproduce.claims import is_close
from weightsmith.release.results.record import Record
from weightsmith.targets.format import Target

IDENTICAL, EQUIVALENT, DIFFERS = "identical", "equivalent", "differs"
INCONCLUSIVE, NOT_REBUILT = "inconclusive", "not rebuilt"
# They follow from the GPU that is there.
DEVICE_PARAMS = ("device", "workspace_bytes")


@dataclass(frozen=True)
class Outcome:
    verdict: str
    reason: str = ""


@dataclass(frozen=True)
class Drift:
    """Only steps that are not bit-stable gave other bytes, so figures have to decide. This is the first of them."""

    recorded: Step
    rerun: Step

    @property
    def changed_tools(self) -> str:
        """Says whether the step's code or image has changed since the record was made. Empty if neither has."""
        return " and ".join(_changed_tools(self.recorded, self.rerun))


def compare(record: Record, rebuilt: Record) -> Outcome | Drift:
    """Returns the verdict that the digests give, or the drift that has to be weighed."""
    before, after = _making_steps(record), _making_steps(rebuilt)
    if fault := _altered_step(before, after) or _other_source(record, rebuilt):
        return Outcome(DIFFERS, fault)
    if _content(record) == _content(rebuilt):
        return Outcome(IDENTICAL)
    diverged = [name for name, step in after.items() if name not in before or step.outputs != before[name].outputs]
    if not diverged or not _ends_in_its_subject(record):
        return Outcome(DIFFERS, "The record's subject is not what its own last step gave, so it was altered.")
    unexcused = [
        name
        for name in diverged
        if name not in before or not _may_drift(before[name], after[name], record.version, is_first=name == diverged[0])
    ]
    if not unexcused and before.keys() - after.keys() <= _made_needless(before, after):
        return Drift(before[diverged[0]], after[diverged[0]])
    first = (unexcused or diverged)[0]
    changes = "; ".join(_changes(before[first], after[first])) if first in before else "the record has no such step"
    return Outcome(DIFFERS, f"The first step that diverged is {first}: {changes or 'nothing in its key has changed'}.")


def _made_needless(before: dict[str, Step], after: dict[str, Step]) -> set[str]:
    """Returns the record's steps that lead only to outputs that came out the same, as a measurement to a given mix."""
    same = {name for name, step in after.items() if name in before and step.outputs == before[name].outputs}
    needless: set[str] = set()
    for name, step in reversed(before.items()):
        readers = {other for other, each in before.items() if value_digest(step.outputs) in each.inputs.values()}
        if readers and readers <= same | needless:
            needless.add(name)
    return needless


def is_altered(record: Record) -> bool:
    """Returns whether a record contradicts itself, so that no release would give what it lists."""
    return bool(_altered_step(_making_steps(record), {})) or not _ends_in_its_subject(record)


def _ends_in_its_subject(record: Record) -> bool:
    steps = list(_making_steps(record).values())
    return bool(steps) and sorted(steps[-1].outputs.values()) == sorted(record.files.values())


def _making_steps(record: Record) -> dict[str, Step]:
    """Fetch is judged by the files that it brought, and the gate makes no part of the artifact."""
    making: list[Step] = []
    for step in reversed(record.steps):
        output = value_digest(step.outputs)
        readers = [each for each in record.steps if output in each.inputs.values()]
        # As a tensor map may be, or an upstream converter's float32.
        is_for_gate = bool(readers) and not any(each in making for each in readers)
        is_subject = sorted(step.outputs.values()) == sorted(record.files.values())
        if not step.step.startswith((GATE_STEP_PREFIX, FETCH_STEP)) and (is_subject or not is_for_gate):
            making.append(step)
    by_name: dict[str, Step] = {}
    for step in reversed(making):
        by_name.setdefault(step.step, step)
    return by_name


def _altered_step(before: dict[str, Step], after: dict[str, Step]) -> str | None:
    for name, step in before.items():
        if key_of(step) != step.key:
            changes = "; ".join(_changes(step, after[name])) if name in after else ""
            return f"The record's step {name} does not give its own key, so it was altered. {changes}"
    return None


def _other_source(record: Record, rebuilt: Record) -> str | None:
    for role in sorted(record.sources.keys() - GATE_ROLES):
        found = rebuilt.files_of(role).values()
        if lacking := [name for name, digest in record.files_of(role).items() if digest not in found]:
            return f"The first step that diverged is {FETCH_STEP}: the {role} has another {listing(lacking)}."
    return None


def _content(record: Record) -> set[str] | dict[str, str]:
    """Some formats name their files for the model, which a rebuild may have had to rename."""
    target = find_target(record.target)
    return set(record.files.values()) if isinstance(target, Target) and target.format.name_files else record.files


def _may_drift(before: Step, after: Step, release: str, *, is_first: bool) -> bool:
    """A bit-stable step may too, where an earlier one has given it other bytes."""
    changed = _changed_params(before, after).keys() - set(DEVICE_PARAMS)
    # Nothing is known of a step that only the record's own release has, so there the figures decide.
    is_stable = after.step in STEPS and STEPS[after.step].bit_stable and release not in UNSTABLE_IN.get(after.step, ())
    is_free = not is_stable or (not is_first and before.inputs != after.inputs)
    # The gate's text is only searched for in a calibration text, and a rebuild without the gate lacks it.
    return is_free and not changed and before.inputs.keys() - {"text"} == after.inputs.keys() - {"text"}


def _changed_params(before: Step, after: Step) -> dict[str, tuple[object, object]]:
    """Returns the recorded parameters that the rebuild had otherwise, each with both values."""
    pairs = {key: (value, after.params.get(key, "not set")) for key, value in sorted(before.params.items())}
    return {key: (recorded, found) for key, (recorded, found) in pairs.items() if recorded != found}


def _changes(before: Step, after: Step) -> Iterator[str]:
    for key, (recorded, found) in _changed_params(before, after).items():
        yield f"its parameter {key} is {recorded} in the record, and was {found} here"
    for role in sorted(before.inputs.keys() | after.inputs.keys()):
        if before.inputs.get(role) != after.inputs.get(role):
            yield f"its input {role} differs"
    yield from _changed_tools(before, after)


def _changed_tools(before: Step, after: Step) -> Iterator[str]:
    if before.code != after.code:
        yield "its code has changed"
    if before.recipe != after.recipe and before.image != after.image:
        yield "its image has changed"


def weigh(drift: Drift, theirs: Figures, rebuilt: Figures, *, of_files: bool) -> Outcome:
    """Returns whether a rebuild that has drifted is as good as the artifact.

    With `of_files`, `theirs` were measured on the artifact's files. Otherwise they are the record's claims.
    """
    step, owner = drift.recorded.step, "the given files have" if of_files else "the record has"
    growth = rebuilt["size_bytes"] / max(theirs.get("size_bytes", 0), 1) - 1
    is_same = is_close("size_bytes", theirs.get("size_bytes", 0), rebuilt["size_bytes"])
    figure, name = main_figure(rebuilt)
    title = f"mean {name}"
    measured, has_quality = f"The size differs by {growth:+.2%}", figure in theirs and figure in rebuilt
    if has_quality:
        is_same &= is_close(figure, theirs[figure], rebuilt[figure])
        measured += f", and the rebuild's {title} is {rebuilt[figure]:.4g} where {owner} {theirs[figure]:.4g}."
    else:
        lacking = "this machine" if of_files or "mean_kl" in theirs else "the record"
        measured += f". Quality was not compared, since {lacking} has no figure for it."
    changed = drift.changed_tools
    if not is_same:
        cause = f" Since the record was made, {changed}." if changed else ""
        return Outcome(
            DIFFERS, f"The first step that diverged is {step}, by more than machines differ.{cause} {measured}"
        )
    verdict = INCONCLUSIVE if of_files and not has_quality else EQUIVALENT
    if changed:
        return Outcome(verdict, f"{step} gave other bytes, and since the record was made {changed}. {measured}")
    return Outcome(verdict, f"{step} is not bit-stable across machines: its code and image are the same. {measured}")
