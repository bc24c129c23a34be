"""eval.json: the verdicts on the checkpoint and on the artifact, as one record."""

from collections.abc import Mapping

from weightsmith.build.manifest import Manifest, joint_history
from weightsmith.evaluate.verdict import NO_REFERENCE
from weightsmith.jsonfiles import Json, read_json

EVALUATION = "eval.json"
EVALUATION_VERSION = 1
OWN_CONVERTER = "Weightsmith"
# In order: the last one that is there speaks for the artifact.
VERDICT_ROLES = {"source_verdict": "normalize", "verdict": "convert", "engine_verdict": "engine"}
NOT_RUN = {
    "level": "built",
    "quality": {},
    "checks": [
        {
            "name": "not run",
            "status": "warning",
            "detail": "The engine was not run, for want of its GPU. Only the graph that it is built from was checked.",
        }
    ],
}


def evaluation(inputs: Mapping[str, Manifest], size: int, engine_notes: list[str]) -> Json:
    """A verdict exists only where all its checks passed, since a failed check fails its job."""
    verdicts = {
        stage: read_json(inputs[role].path("verdict.json")) for role, stage in VERDICT_ROLES.items() if role in inputs
    }
    is_engine = "engine" in inputs
    if is_engine and verdicts:
        verdicts.setdefault("engine", NOT_RUN)
    last: Json = list(verdicts.values())[-1] if verdicts else {"quality": {}}
    compared = bool(verdicts) and all(verdict["level"] != NO_REFERENCE for verdict in verdicts.values())
    sources, steps = joint_history(inputs.values())
    notes = [note for origin in sources.values() for note in origin["notes"]]
    notes += [note for record in steps for note in record["notes"].get("source", ())]
    checks = [{"stage": stage, **check} for stage, verdict in verdicts.items() for check in verdict["checks"]]
    return {
        "format_version": EVALUATION_VERSION,
        "passed": True if compared else None,
        "level": last["level"] if compared else "skipped",
        "converter": next(
            (step["notes"]["converter"] for step in steps if "converter" in step["notes"]), OWN_CONVERTER
        ),
        "checks": checks,
        "warnings": [check["detail"] for check in checks if check["status"] == "warning"],
        "notes": engine_notes if is_engine else [n for record in steps for n in record["notes"].get("artifact", ())],
        "quality": {"size_bytes": size, **last["quality"]},
        "layer_errors": verdicts.get("convert", {}).get("layer_errors", {}),
        "answers": last.get("answers", []),
        "speed": _speed(inputs.get("engine_verdict" if is_engine else "verdict")),
        "source": {"lossy": any(note["kind"] == "lossy" for note in notes), "notes": notes},
    }


def _speed(verdict: Manifest | None) -> Json | None:
    """The artifact's own, and not that of a float32 which it was held against."""
    steps = [step for step in verdict.steps if "exact" not in step["inputs"]] if verdict else []
    return next((step["notes"]["speed"] for step in reversed(steps) if "speed" in step["notes"]), None)
