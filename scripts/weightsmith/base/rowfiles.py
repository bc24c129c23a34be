"""Reads the rows of a JSON or CSV file one at a time, each with the words that name its place in a message."""

import ast
import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError, printable
from weightsmith.base.jsonfiles import Json, parse_json
from weightsmith.base.textfiles import read_text

JSON_SUFFIXES, CSV_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
# Far more than the longest chat has. It stops a whole data set that is wrapped in one row.
MOST_OBJECTS_IN_A_ROW = 100_000
SPACE = re.compile(r"[ \t\n]*")
# A spreadsheet takes the second where the comma is the decimal sign.
DELIMITERS = ",;\t"
# A title may stand above the header, which is known by a column that every kind of row has.
HEADER = re.compile(r'(^|[,;\t]) *"?(prompt|messages|conversations?|text|instruction)"? *($|[,;\t])', re.IGNORECASE)
MOST_TITLE_LINES = 10

Rows = Iterator[tuple[str, Any]]


def read_rows(path: Path, option: str) -> Rows:
    """Yields the rows of a CSV, JSON or JSON Lines file. Messages call the file by its `option`."""
    content = read_text(path, option)
    return _csv_rows(content, option) if path.suffix.lower() in CSV_SUFFIXES else _json_rows(content, option)


def _json_rows(content: str, option: str) -> Rows:
    """One array of rows, or rows one after another. Either is saved under any of the suffixes."""
    position, line = 0, 1
    while (start := _after_space(content, position)) < len(content):
        line += content.count("\n", position, start)
        place = f"{option}, line {line}"
        if _is_array_of_rows(content, start, place):
            number, position = 0, start
            while content[position] != "]":
                number += 1
                place = f"{option}, row {number}"
                row, end = _json_value(content, _after_space(content, position + 1), place)
                position = _after_space(content, end)
                if not content.startswith((",", "]"), position):
                    raise _not_json(place, "no comma or closing bracket follows it")
                yield place, row
            position += 1
        else:
            row, position = _json_value(content, start, place)
            if row != []:
                yield place, row
        line += content.count("\n", start, position)


def _after_space(content: str, position: int) -> int:
    spaces = SPACE.match(content, position)
    return spaces.end() if spaces else position


def _is_array_of_rows(content: str, start: int, place: str) -> bool:
    """An array of messages is one row, a chat."""
    inside = _after_space(content, start + 1)
    if content[start] != "[" or content.startswith("]", inside):
        return False
    first = _json_value(content, inside, place)[0]
    return not (isinstance(first, dict) and (first.keys() >= {"role", "content"} or first.keys() >= {"from", "value"}))


def _json_value(content: str, start: int, place: str) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    objects = 0

    def count(_: Json) -> None:
        nonlocal objects
        if (objects := objects + 1) > MOST_OBJECTS_IN_A_ROW:
            raise UserError(f"{place}: it holds over {MOST_OBJECTS_IN_A_ROW:,} objects. Put each row on its own line.")

    try:
        end = json.JSONDecoder(object_hook=count).raw_decode(content, start)[1]
    except (ValueError, RecursionError) as error:
        raise _not_json(place, error) from None
    # For the limits and checks that all JSON gets.
    return parse_json(f'{{"row": {content[start:end]}}}'.encode(), place)["row"], end


def _not_json(place: str, cause: object) -> UserError:
    return UserError(f"{place}: not valid JSON ({cause}). Correct it, or save a table as .csv and plain text as .txt.")


def _csv_rows(content: str, option: str) -> Rows:
    """A header line names the columns. An empty cell is left out of its row, and so is a row of empty cells."""
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    *first_lines, _ = f"{content}\n".split("\n", MOST_TITLE_LINES)
    titles = next((number for number, line in enumerate(first_lines) if HEADER.search(line)), 0)
    delimiter, table = max(DELIMITERS, key=first_lines[titles].count), content.split("\n", titles)[-1]
    reader = csv.reader(io.StringIO(table), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    names: list[str] = []
    place = f"{option}, line {titles + 1}"
    try:
        for cells in reader:
            if not names and any(map(str.strip, cells)):
                names = _column_names(cells, place)
            elif any(map(str.strip, cells[len(names) :])):
                raise UserError(
                    f"{place}: it has more cells than the header has names. Put a cell that holds "
                    f"`{printable(delimiter)}` in double quotes."
                )
            elif row := {name: cell for name, cell in zip(names, cells, strict=False) if name and cell.strip()}:
                yield place, row
            place = f"{option}, line {titles + reader.line_num + 1}"
    except csv.Error as error:
        raise UserError(f'{place}: not valid CSV ({error}). Within quotes, write a quotation mark as "".') from None


def _column_names(cells: list[str], place: str) -> list[str]:
    names = list(map(key_name, cells))
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{place}: two columns are named `{printable(twice[0]):.60}`. Rename or remove one.")
    return names


def key_name(written: str) -> str:
    """Turns a column's heading into a key, as `Max tokens` into `max_tokens`."""
    return "_".join(written.lower().replace("-", " ").split())


def is_gap(value: Any) -> bool:
    """Tells whether a cell is empty, which pandas writes as NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def unpacked(value: Any) -> Any:
    """Parses a text that spells an object or array, in JSON or as pandas prints it. Leaves any other value alone."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    with suppress(UserError):
        return parse_json(f'{{"cell": {value}}}'.encode(), "")["cell"]
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value
