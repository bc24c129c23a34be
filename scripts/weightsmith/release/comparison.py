"""Holds a rebuilt artifact against its record."""

from collections.abc import Iterator
from dataclasses import dataclass

from weightsmith.build.store import key_of
from weightsmith.errors import listing
from weightsmith.jsonfiles import Json
from weightsmith.release.record import Record

IDENTICAL, EQUIVALENT, DIFFERS = "identical", "equivalent", "differs"
# These time kernels, or add floats in an order that depends on the processor.
UNSTABLE_STEPS = (
    *("targets.gguf.imatrix", "targets.gguf.quantize", "targets.gguf.upstream", "targets.onnx.upstream"),
    *("engines.tensorrt", "engines.rtx", "engines.trtllm", "engines.edgellm", "engines.mlc"),
)
# They follow from the GPU that is there.
DEVICE_PARAMS = ("device", "workspace_bytes")
MOST_SIZE_CHANGE = 0.05
MOST_KL_CHANGE, KL_NOISE = 0.1, 1e-4


@dataclass(frozen=True)
class Outcome:
    verdict: str
    reason: str = ""
    needs_gate: bool = False
    """The figures of the gate would decide, and the rebuild has none yet."""


def _making_steps(record: Record) -> dict[str, Json]:
    """Fetch is judged by the files that it brought, and the gate makes no part of the artifact."""
    making: dict[str, Json] = {}
    for step in (step for step in record.steps if not step["step"].startswith(("evaluate.", "sources.fetch"))):
        # An upstream converter runs a second time for the gate.
        making.setdefault(step["step"], step)
    return making


def compare(record: Record, rebuilt: Record) -> Outcome:
    before, after = _making_steps(record), _making_steps(rebuilt)
    for name, step in before.items():
        if key_of(step) != step["key"]:
            changes = "; ".join(_changes(step, after[name])) if name in after else ""
            return Outcome(DIFFERS, f"The record's step {name} does not give its own key, so it was altered. {changes}")
    for role in record.sources.keys() - {"text"}:
        if lacking := [n for n, d in record.files_of(role).items() if d not in rebuilt.files_of(role).values()]:
            return Outcome(
                DIFFERS, f"The first step that diverged is sources.fetch: the {role} has another {listing(lacking)}."
            )
    if _content(record) == _content(rebuilt):
        return Outcome(IDENTICAL)
    diverged = [name for name, step in after.items() if step["outputs"] != before.get(name, {}).get("outputs")]
    if (
        not diverged
        or not before
        or sorted(list(before.values())[-1]["outputs"].values()) != sorted(record.files.values())
    ):
        return Outcome(DIFFERS, "The record's subject is not what its own last step gave, so it was altered.")
    first = diverged[0]
    if before.keys() == after.keys() and all(_may_drift(before[name], after[name]) for name in diverged):
        return _measure(record, rebuilt, first)
    first = next((name for name in diverged if name not in before or not _may_drift(before[name], after[name])), first)
    changes = "; ".join(_changes(before[first], after[first])) if first in before else "the record has no such step"
    return Outcome(DIFFERS, f"The first step that diverged is {first}: {changes or 'nothing in its key has changed'}.")


def _content(record: Record) -> set[tuple[str, str]]:
    """A GGUF file is named for the model, which a rebuild may have to rename."""
    return {("" if name.endswith(".gguf") else name, digest) for name, digest in record.files.items()}


def _may_drift(before: Json, after: Json) -> bool:
    first, second = ({k: v for k, v in step["params"].items() if k not in DEVICE_PARAMS} for step in (before, after))
    return after["step"] in UNSTABLE_STEPS and first == second and before["inputs"].keys() == after["inputs"].keys()


def _changes(before: Json, after: Json) -> Iterator[str]:
    for key in sorted(before["params"].keys() | after["params"].keys()):
        if (recorded := before["params"].get(key, "not set")) != (found := after["params"].get(key, "not set")):
            yield f"its parameter {key} is {recorded} in the record, and was {found} here"
    for role in sorted(before["inputs"].keys() | after["inputs"].keys()):
        if before["inputs"].get(role) != after["inputs"].get(role):
            yield f"its input {role} differs"
    for field, name in (("code", "code"), ("recipe", "image")):
        if before[field] != after[field]:
            yield f"its {name} differs"


def _measure(record: Record, rebuilt: Record, step: str) -> Outcome:
    before, after = record.gate.get("quality", {}), rebuilt.gate["quality"]
    if "mean_kl" in before and rebuilt.gate["level"] == "skipped":
        return Outcome(DIFFERS, f"{step} gave other bytes, and they were not measured.", needs_gate=True)
    growth = after["size_bytes"] / max(before.get("size_bytes", 0), 1) - 1
    is_close, measured = abs(growth) <= MOST_SIZE_CHANGE, f"The size differs by {growth:+.2%}"
    if "mean_kl" in before and "mean_kl" in after:
        is_close &= abs(after["mean_kl"] - before["mean_kl"]) <= MOST_KL_CHANGE * before["mean_kl"] + KL_NOISE
        measured += f", and the mean KL is {after['mean_kl']:.4g} where the record has {before['mean_kl']:.4g}."
    else:
        lacking = "this machine" if "mean_kl" in before else "the record"
        measured += f". Quality was not compared, since {lacking} has no figure for it."
    if is_close:
        return Outcome(EQUIVALENT, f"{step} is not bit-stable across machines. {measured}")
    return Outcome(DIFFERS, f"The first step that diverged is {step}, by more than machines differ. {measured}")
