"""The code that a step is given: its module, whatever that imports from this package, and no more."""

import re
from functools import cache
from pathlib import Path

from weightsmith.build.digests import hash_file, value_digest
from weightsmith.build.locations import PACKAGE

ENTRY_MODULE = "weightsmith.step"
SUFFIXES = (".py", ".jsonl", ".jinja")
# Every job looks for these, and parsing the code would take a quarter of a short job's time.
OWN_IMPORT = re.compile(rf"^ *(?:from|import) ({PACKAGE.name}[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def _module_file(module: str) -> Path | None:
    stem = PACKAGE.parent.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


@cache
def _needs(module: str) -> frozenset[str]:
    path = _module_file(module)
    if path is None:
        return frozenset()
    names, text = {module.rpartition(".")[0]}, path.read_text(encoding="utf-8")
    for origin, members in OWN_IMPORT.findall(text):
        names.add(origin)
        if (PACKAGE.parent / origin.replace(".", "/")).is_dir():
            names |= {f"{origin}.{member}" for member in re.findall(r"(?<!as )\b\w+", members)}
    if path.name == "__init__.py" and "import pkgutil" in text:
        names |= {f"{module}.{member.stem}" for member in path.parent.glob("[!_]*.py")}
    return frozenset(name for name in names if name and _module_file(name))


@cache
def code_files(module: str) -> dict[str, Path]:
    """By their names below the package's parent. A module's data file has the module's own stem."""
    modules: set[str] = set()
    fresh = {ENTRY_MODULE, module}
    while fresh:
        modules |= fresh
        fresh = {name for importer in fresh for name in _needs(importer)} - modules
    sources = filter(None, map(_module_file, modules))
    paths = {path for source in sources for path in source.parent.glob(f"{source.stem}.*")}
    return {path.relative_to(PACKAGE.parent).as_posix(): path for path in sorted(paths)}


@cache
def code_digest(module: str) -> str:
    return value_digest({name: hash_file(path) for name, path in code_files(module).items()})


@cache
def package_digest() -> str:
    return value_digest([hash_file(path) for path in sorted(PACKAGE.rglob("*")) if path.suffix in SUFFIXES])
