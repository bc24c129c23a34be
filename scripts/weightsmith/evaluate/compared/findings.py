"""What reading a compared file leaves beside its exam. The host reads this too."""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.jsonfiles import read_json

READING_FILE = "reading.json"
PIECES_FILE = "pieces.json"
"""For a GGUF, in place of a tokenizer.json: the bytes of each token, in hex."""


@dataclass(frozen=True)
class Reading:
    findings: list[str]
    """How it differs from the source."""
    unasked_rows: list[int]
    """The tasks that its template or its context can't take. The exam has a question for each other one."""


def read_reading(path: Path) -> Reading:
    """Reads reading.json."""
    return Reading(**read_json(path))


def read_unasked_rows(exam: Path) -> set[int]:
    """Returns the numbers of the tasks that an exam has no question for. The source's exam has all."""
    return set(read_reading(exam / READING_FILE).unasked_rows) if (exam / READING_FILE).exists() else set()
