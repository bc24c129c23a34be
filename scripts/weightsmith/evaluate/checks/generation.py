"""Holds the generation settings that a runtime will take from an artifact against the checkpoint's."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import GENERATION_CONFIG
from weightsmith.model.sampling import SETTINGS, SHAPING, in_effect
from weightsmith.records.verdict import CheckFailed, Verdict

CHECK = "generation settings"


def is_same_value(found: Any, wanted: Any) -> bool:
    """Compares two settings, numbers only as closely as a GGUF's float32 allows."""
    if isinstance(found, int | float) and isinstance(wanted, int | float):
        return math.isclose(found, wanted, rel_tol=1e-6)
    return bool(found == wanted)


def check_generation(
    model: AnyModel, found: Json, place: str, verdict: Verdict, optional: Collection[str] = ()
) -> None:
    """Requires each setting to be the source's, or to have no effect.

    `found` has every setting that the format can hold, under transformers' names, with the runtime's defaults.

    Those in `optional` are compared only if the source states them.
    """
    stated, wanted = model.sampling, {name: SETTINGS[name].usual for name in found if name not in optional}
    wanted |= {name: value for name, value in stated.items() if name in found}
    if stated.get("do_sample") is False:
        # Nothing else of sampling matters to a runtime that takes the likeliest token.
        wanted = {name: value for name, value in wanted.items() if name not in SHAPING}
        wanted |= {} if "do_sample" in found else {"temperature": 0.0}
    idle = stated.keys() - in_effect(stated, model.spec.context).keys()
    for name, value in wanted.items():
        is_left_out = name in idle and name not in SHAPING and found[name] == SETTINGS[name].usual
        if not (is_same_value(found[name], value) or is_left_out):
            raise CheckFailed(CHECK, f"{name} is {found[name]!r:.60} in {place}, and the source needs {value!r:.60}.")
    verdict.passed(CHECK, f"{len(wanted)} settings in {place} agree with the source.")


def check_generation_file(model: AnyModel, folder: Path, verdict: Verdict, *, reads_do_sample: bool = True) -> None:
    """Holds an artifact's generation_config.json, which can state every setting, against the source."""
    stated = read_json(folder / GENERATION_CONFIG)
    found = {name: stated.get(name, setting.usual) for name, setting in SETTINGS.items()}
    if not reads_do_sample:
        del found["do_sample"]
    check_generation(model, found, GENERATION_CONFIG, verdict)
