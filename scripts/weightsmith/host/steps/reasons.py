"""Why a step has run again, in the user's terms: which option, file or version differs from its last time here."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from msgspec import Struct

from weightsmith.base.errors import listing, printable
from weightsmith.base.jsonfiles import Json
from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import WORK
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.manifest import Manifest
from weightsmith.records.steps import FETCH_STEP
from weightsmith.records.version import VERSION

MOST_REASONS = 3


class Causes(Struct, frozen=True):
    """All that a step's result comes from, the steps before it included."""

    version: str
    files: dict[str, dict[str, str]]
    """By the role of the user's input."""
    params: dict[str, Json]
    """By step, as are the next two."""
    code: dict[str, str]
    images: dict[str, str]


def note_causes(output: Path, manifest: Manifest) -> tuple[Causes | None, Causes]:
    """Returns those of the job's last time in this folder, and of this time."""
    steps = [step for step in manifest.steps if step.step != FETCH_STEP]
    now = Causes(
        VERSION,
        {role: origin.files for role, origin in manifest.sources.items()},
        {step.step: step.params | step.params.get("limits", {}) for step in steps},
        {step.step: step.code for step in steps},
        {step.step: step.recipe for step in steps},
    )
    path = WORK / "causes" / f"{value_digest(str(output))[:16]}.json"
    before = load_record(path, Causes)
    if before != now:
        save_record(path, now)
    return before, now


def why_again(before: Causes, now: Causes) -> str:
    """Completes "since"."""
    reasons = list(dict.fromkeys((*_options(before, now), *_files(before, now), *_versions(before, now))))
    if not reasons and before.params.keys() != now.params.keys():
        return "the steps before it are others"
    return printable(listing(reasons, MOST_REASONS)) or "its result was no longer in the cache"


def _options(before: Causes, now: Causes) -> Iterator[str]:
    was, is_ = (any(name.startswith("quantize.") for name in each.params) for each in (before, now))
    if was != is_:
        yield f"calibration was turned {'on' if is_ else 'off'}"
    for step, params in now.params.items():
        earlier = before.params.get(step, params)
        for key in sorted((params.keys() | earlier.keys()) - {"limits"}):
            old, new = earlier.get(key), params.get(key)
            if old != new:
                is_short = all(isinstance(each, int | float | str) for each in (old, new))
                yield f"{_option_name(step, key)} changed" + (f" from {old} to {new}" if is_short else "")


def _option_name(step: str, key: str) -> str:
    # Imported here because it brings the tables of formats with it.
    from weightsmith.host.config.options import BLOCKS

    blocks = (name for name, options in BLOCKS.items() if name in step and key in {f.name for f in fields(options)})
    return f"options.{block}.{key}" if (block := next(blocks, None)) else f"its {key.replace('_', ' ')}"


def _files(before: Causes, now: Causes) -> Iterator[str]:
    for role in sorted(before.files.keys() | now.files.keys()):
        old, new = before.files.get(role, {}), now.files.get(role, {})
        changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
        if changed and role in ("source", "base"):
            yield f"{listing(changed, MOST_REASONS)} of the {role} changed"
        elif changed:
            yield f"the file of {_option_of(role)} changed"


def _option_of(role: str) -> str:
    from weightsmith.host.config.options import ADDRESS_OPTIONS

    return ".".join(("options", *ADDRESS_OPTIONS[role])) if role in ADDRESS_OPTIONS else role


def _versions(before: Causes, now: Causes) -> Iterator[str]:
    if any(before.code.get(step, code) != code for step, code in now.code.items()):
        is_upgraded = before.version != now.version
        yield (
            f"Weightsmith went from {before.version} to {now.version}" if is_upgraded else "Weightsmith's code changed"
        )
    if any(before.images.get(step, image) != image for step, image in now.images.items()):
        yield "a container image changed"
