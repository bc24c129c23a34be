"""JSON as users save it, and JSON as we write it."""

import json
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError

Json = dict[str, Any]

# The largest real file is a tokenizer.json of about 35 MB, nested 7 deep.
MAX_BYTES = 128 << 20
MAX_DEPTH = 64
# As an escape, in UTF-8, and in the wider encodings.
SURROGATE_MARKS = (b"\\ud", b"\\uD", b"\xed", b"\x00")


def parse_json(data: bytes, origin: str) -> Json:
    """Parses an object in any Unicode encoding, with or without a byte order mark."""
    remedy = "Download or save the file again."
    try:
        value = json.loads(data)
    except RecursionError:
        raise UserError(f"{origin}: nested deeper than {MAX_DEPTH} levels. {remedy}") from None
    except ValueError as error:
        raise UserError(f"{origin}: not valid JSON ({error}). {remedy}") from None
    if not isinstance(value, dict):
        raise UserError(f"{origin}: holds a {type(value).__name__} where an object belongs. {remedy}")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if type(node) is dict else node))
        level = [child for child in children if type(child) in (dict, list)]
    if level:
        raise UserError(f"{origin}: nested deeper than {MAX_DEPTH} levels. {remedy}")
    try:
        # Looking first spares a large tokenizer this.
        if any(mark in data for mark in SURROGATE_MARKS):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise UserError(f"{origin}: a string holds half of a surrogate pair. Remove that escape.") from None
    return value


def read_json(path: Path) -> Json:
    """Reads a file that holds one JSON object, and refuses an oversized one unread."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path.name}: larger than {MAX_BYTES >> 20} MiB, which is too large for a file of its kind.")
    return parse_json(path.read_bytes(), path.name)


def json_text(value: Any) -> str:
    """Spells a value as all our JSON files do: indented, in UTF-8 and never with NaN."""
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    """Writes a JSON file in place. Where a half-written file could be read, use `save_record`."""
    path.write_text(json_text(value), encoding="utf-8")
