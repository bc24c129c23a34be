"""The code that a step is given: its module, whatever that imports from this package, and no more.

Its digest covers what the code does and how its modules import each other, but not what they are called.
Of the families and of the tables by architecture, it gets only what is about its own model.
"""

import hashlib
import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from pkgutil import iter_modules

from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import PACKAGE
from weightsmith.host.store import syntax
from weightsmith.host.store.digests import stamps_folder, value_digest
from weightsmith.host.store.syntax import Syntax, read_syntax
from weightsmith.model.tables import MODEL_TYPES, is_about

PACKAGE_PARENT = str(PACKAGE.parent)
DATA_SUFFIXES = (".jsonl", ".jinja")
# A C file belongs to the module that compiles it. The steps that call it have the library as an input.
C_SOURCES = {"weightsmith.quantize.compile": ["search.c"], "weightsmith.engines.llamacpp.compile": ["probe.cpp"]}
FAMILIES = "weightsmith.model.families"


@dataclass(frozen=True)
class Module:
    files: dict[str, bytes]
    """Its source, any data file of the same stem and its C files, by their paths below the package's parent."""
    syntax: Syntax

    @cached_property
    def digest(self) -> str:
        """Returns the digest of what it does and of its data."""
        data = [hashlib.sha256(content).hexdigest() for path, content in self.files.items() if not path.endswith(".py")]
        return value_digest([self.syntax.digest, *data])


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]
    """The very bytes that the digest was taken of."""
    digest: str


def gather_code(roots: Sequence[str], model_names: Collection[str] | None = None) -> Code:
    """Returns these modules, by their full names, with all that they import.

    `model_names` are the model types and classes of the step's model. Without them, it gets every family and line.
    """
    order, graph = list(roots), []
    files: dict[str, bytes] = {}
    # The list grows as the walk goes, and a module's place in it stands for its name.
    for name in order:
        module = read_module(name) if model_names is None else _with_own_lines(name, frozenset(model_names))
        edges = _edges(name) + (_family_edges(model_names) if name == FAMILIES else [])
        order += dict.fromkeys(target for *_, target in edges if target not in order)
        graph.append([module.digest, [[*labels, order.index(target)] for *labels, target in edges]])
        files |= module.files
    for package in {package for name in order for package in _packages_above(name)} - {*order}:
        files |= read_module(package).files
    return Code(files, value_digest(graph))


def _family_edges(model_names: Collection[str] | None) -> list[tuple[str, str, str]]:
    """That package imports whichever files it finds in its folder."""
    found = [module.name for module in iter_modules([str(PACKAGE.parent.joinpath(*FAMILIES.split(".")))])]
    return [(name, "", f"{FAMILIES}.{name}") for name in found if model_names is None or name in model_names]


@cache
def _with_own_lines(name: str, model_names: frozenset[str]) -> Module:
    module = read_module(name)

    def is_given(text: bytes) -> bool:
        line = json.loads(text)
        is_of_table = isinstance(line, dict) and MODEL_TYPES in line
        return not is_of_table or any(is_about(line, each) for each in model_names)

    tables = {
        path: b"".join(text + b"\n" for text in content.splitlines() if text.strip() and is_given(text))
        for path, content in module.files.items()
        if path.endswith(".jsonl")
    }
    return Module(module.files | tables, module.syntax)


@cache
def package_digest() -> str:
    """Returns a digest of the package's files. It is in no step's key, so nothing needs to be parsed."""
    # Here and below with strings, since pathlib would take most of the time.
    paths = sorted(
        f"{folder}/{name}".removeprefix(f"{PACKAGE_PARENT}/")
        for folder, _, names in os.walk(PACKAGE)
        for name in names
        if name.endswith((".py", ".c", ".cpp", *DATA_SUFFIXES))
    )
    return value_digest([[path, hashlib.sha256(_read(path) or b"").hexdigest()] for path in paths])


@cache
def read_module(name: str) -> Module:
    """Reads a module of this package by its full name, without importing it."""
    path = _source_file(name)
    assert path is not None, name
    data = [path.removesuffix(".py") + suffix for suffix in DATA_SUFFIXES]
    data += [f"{path.rpartition('/')[0]}/{each}" for each in C_SOURCES.get(name, [])]
    files = {each: content for each in (path, *data) if (content := _read(each)) is not None}
    return Module(files, _syntax_of(files[path]))


def _read(path: str) -> bytes | None:
    try:
        with open(f"{PACKAGE_PARENT}/{path}", "rb", buffering=0) as handle:  # noqa: PTH123
            return handle.read()
    except FileNotFoundError:
        return None


@cache
def _source_file(name: str) -> str | None:
    """Returns its path below the package's parent."""
    stem = name.replace(".", "/")
    paths = (f"{stem}/__init__.py", f"{stem}.py")
    return next((path for path in paths if os.access(f"{PACKAGE_PARENT}/{path}", os.F_OK)), None)


def _packages_above(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


@cache
def _edges(name: str) -> list[tuple[str, str, str]]:
    """What importing this module runs: each name that it binds, the member that this is, and the module that has it."""
    edges = [("", "", package) for package in _packages_above(name) if not read_module(package).syntax.is_empty]
    for each in read_module(name).syntax.imports:
        submodule = f"{each.origin}.{each.member}"
        is_module = _is_package(each.origin) and _source_file(submodule)
        edges.append((each.bound_as, "", submodule) if is_module else (each.bound_as, each.member, each.origin))
    return edges


def _is_package(name: str) -> bool:
    path = _source_file(name)
    return path is not None and path.endswith("/__init__.py")


def _syntax_of(source: bytes) -> Syntax:
    """Remembered by content, since parsing the package would double the time of a run that has nothing to do."""
    stamp = stamps_folder() / f"syntax-{hashlib.sha256(_reader_source() + source).hexdigest()}"
    if (remembered := load_record(stamp, Syntax)) is None:
        remembered = read_syntax(source)
        with suppress(OSError):
            save_record(stamp, remembered)
    return remembered


@cache
def _reader_source() -> bytes:
    return Path(syntax.__file__).read_bytes()
