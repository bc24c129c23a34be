"""Reads a Parquet file of rows on the host, and hands it to the steps as JSON, since their images have no reader."""

import json
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError, printable
from weightsmith.base.rowfiles import Rows, is_gap, key_name
from weightsmith.host.files import PRIVATE, save_text

SUFFIXES = (".parquet", ".pq")
PARQUET_FILE, JSON_FILE = "text.parquet", "text.jsonl"
ROWS_AT_ONCE = 256
# Sixty-four for each token of the longest text that can be calibrated on.
MOST_CHARACTERS = 64 << 20


def parquet_rows(path: Path, option: str) -> Rows:
    """Yields the rows of a Parquet file. A fault is blamed on the option that names it."""
    # Imported here because it takes time to load.
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as table:
            batches = table.iter_batches(ROWS_AT_ONCE)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                yield f"{option}, row {number}", {key_name(name): value for name, value in _as_json(row).items()}
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise UserError(f"{option}: not a valid Parquet file ({printable(error):.200}). Save it again.") from None


def _as_json(value: Any) -> Any:
    """Leaves out the gaps: Parquet gives each object every key that any other in its column has."""
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items() if not is_gap(each)}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def write_as_json(path: Path, option: str, target: Path) -> None:
    """Writes the first rows as one array, so that a step's message names a row by its number in the Parquet file."""
    texts, size = [], 0
    for _, row in parquet_rows(path, option):
        texts.append(json.dumps(row, ensure_ascii=False))
        if (size := size + len(texts[-1])) > MOST_CHARACTERS:
            break
    save_text(target, "[" + ",\n".join(texts) + "]", mode=PRIVATE)
