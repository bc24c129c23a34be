"""The code that a step is given: its module, whatever that imports from this package, and no more.

Its digest covers what the code does and how its modules import each other, but not what they are called.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from weightsmith.host.files import load_record, save_record
from weightsmith.host.locations import PACKAGE
from weightsmith.host.store import syntax
from weightsmith.host.store.digests import stamps_folder, value_digest
from weightsmith.host.store.syntax import Syntax, read_syntax

DATA_SUFFIXES = (".jsonl", ".jinja")


@dataclass(frozen=True)
class Module:
    files: dict[str, bytes]
    """Its source, and any data file of the same stem, by their paths below the package's parent."""
    syntax: Syntax
    digest: str


@dataclass(frozen=True)
class Code:
    files: dict[str, bytes]
    """The very bytes that the digest was taken of."""
    digest: str


def gather_code(roots: Sequence[str]) -> Code:
    """Takes full module names."""
    order, graph = list(roots), []
    # The list grows as the walk goes, and a module's place in it stands for its name.
    for name in order:
        edges = _edges(name)
        order += dict.fromkeys(target for *_, target in edges if target not in order)
        graph.append([read_module(name).digest, [[*labels, order.index(target)] for *labels, target in edges]])
    given = {*order, *(package for name in order for package in _packages_above(name))}
    files = {path: content for name in sorted(given) for path, content in read_module(name).files.items()}
    return Code(files, value_digest(graph))


@cache
def package_digest() -> str:
    """Changes with whatever any module does."""
    paths = (path.relative_to(PACKAGE.parent).with_suffix("") for path in sorted(PACKAGE.rglob("*.py")))
    return value_digest([read_module(".".join(path.parts).removesuffix(".__init__")).digest for path in paths])


@cache
def read_module(name: str) -> Module:
    path = _source_file(name)
    assert path is not None, name
    source = path.read_bytes()
    data = {each: each.read_bytes() for each in map(path.with_suffix, DATA_SUFFIXES) if each.exists()}
    parsed = _syntax_of(source)
    files = {each.relative_to(PACKAGE.parent).as_posix(): content for each, content in {path: source, **data}.items()}
    return Module(files, parsed, value_digest([parsed.digest, *(hashlib.sha256(d).hexdigest() for d in data.values())]))


@cache
def _source_file(name: str) -> Path | None:
    stem = PACKAGE.parent.joinpath(*name.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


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
    return path is not None and path.name == "__init__.py"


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
