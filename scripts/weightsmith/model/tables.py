"""Tables of facts by architecture. Each is a .jsonl file beside the module that reads it.

A line has `model_types`, in which `*` stands for any ending, and may have an `architecture`, the name of a class.
A step is given only the lines that are about its own model, so the others are no part of its key.
"""

import json
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from weightsmith.base.jsonfiles import Json

MODEL_TYPES = "model_types"


@cache
def read_table(path: Path) -> list[Json]:
    """Returns a table's lines in their order."""
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def lines_for(path: Path, name: str) -> list[Json]:
    """Returns a table's lines for a model type or a class."""
    return [line for line in read_table(path) if is_about(line, name)]


def by_model_type(path: Path) -> dict[str, Json]:
    """Returns a table that has one line for each of its model types, and no `*`, as a dictionary."""
    return {model_type: line for line in read_table(path) for model_type in line[MODEL_TYPES]}


def is_about(line: Json, name: str) -> bool:
    """Returns whether a line names this model type or class."""
    return name == line.get("architecture") or any(fnmatchcase(name, pattern) for pattern in line[MODEL_TYPES])


def names_in(config: Json) -> set[str]:
    """Returns the model types and classes that a config states, for the whole model and for its language model."""
    classes, text = config.get("architectures"), config.get("text_config")
    stated = [config.get("model_type"), *(classes if isinstance(classes, list) else ())]
    return {name for name in stated if isinstance(name, str)} | (names_in(text) if isinstance(text, dict) else set())
