"""What a step has to say beside its output. It stays out of the output, so that it changes no later step's key."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from weightsmith.base.step import NOTES_FILE


@dataclass(frozen=True)
class Note:
    kind: str
    """`repair`, `inference` or `lossy`."""
    text: str


def now() -> str:
    """Returns the time in UTC, so that two of these compare as texts."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")  # noqa: UP017  (JetPack 6 has Python 3.10)


@dataclass(frozen=True)
class StepNotes:
    source: list[Note] = field(default_factory=list)
    """What was repaired or inferred on reading the source."""
    artifact: list[str] = field(default_factory=list)
    """What a user of the artifact should know."""
    converter: str | None = None
    """The upstream converter that the step ran."""
    speed: Mapping[str, Any] | None = None
    """A `Speed` of records/speed.py. Most steps import this module, so a new figure there would rerun them all."""
    warnings: list[str] = field(default_factory=list)
    modelfile: str | None = None
    """What follows the FROM lines in Ollama's Modelfile."""
    prompt_format: str | None = None
    """A chat's prompt, with placeholders for the messages."""
    nothing_calibrated: bool = False
    """The quantiser had no matrix to round by its measurements."""
    mix: list[str] = field(default_factory=list)
    """The types that gguf-auto has chosen, as options.quantize.mix takes them."""


def leave_notes(notes: StepNotes) -> None:
    """Saves a step's notes where the host looks for them."""
    Path(NOTES_FILE).write_text(json.dumps(asdict(notes)))
