"""What a Python module does, as a digest: its syntax tree without comments, docstrings, layout or our module paths.

Left out too are what lies under `if TYPE_CHECKING`, which never runs, and an option's help text, which only the
config's schema reads, on the host.
"""

import ast
import hashlib
import json
from dataclasses import dataclass
from typing import Any

PACKAGE_NAME = "weightsmith"
# The first follows from a name's place, and the second is only the `u` of a string.
IDLE_FIELDS = ("ctx", "kind")
# The function in records/options.py, whose first argument is a help text.
OPTION = "option"


@dataclass(frozen=True)
class OwnImport:
    bound_as: str
    member: str
    origin: str


@dataclass(frozen=True)
class Syntax:
    digest: str
    is_empty: bool
    imports: list[OwnImport]
    """From this package, in an order that does not depend on where the modules are."""


def read_syntax(source: bytes) -> Syntax:
    """Returns the digest of a module's source, and what it imports from this package."""
    imports: list[OwnImport] = []
    tree = _canonical(ast.parse(source).body, imports, is_top=True)
    digest = hashlib.sha256(json.dumps(tree).encode()).hexdigest()
    return Syntax(digest, not tree and not imports, sorted(imports, key=lambda each: (each.bound_as, each.member)))


def _canonical(node: Any, imports: list[OwnImport], *, is_top: bool = False) -> Any:
    """Not `ast.dump`, whose text differs between versions of Python. Those add fields, but leave them empty here."""
    # By exact types and with few calls, since an empty cache waits for this on a hundred modules.
    kind = type(node)
    if kind is list:
        members = [each for each in node if type(each) not in (ast.Expr, ast.If) or not _never_runs(each)]
        trees = [_canonical(each, imports) for each in members]
        if not is_top:
            return trees
        # A formatter sorts the imports at the top by their paths.
        return [tree for each, tree in zip(members, trees, strict=True) if not _is_own_import(each)]
    if kind is ast.Name:
        return ["Name", {"id": ascii(node.id)}]
    if not issubclass(kind, ast.AST):
        return ascii(node)
    if kind is ast.ImportFrom and _is_own_import(node):
        imports += [OwnImport(alias.asname or alias.name, alias.name, str(node.module)) for alias in node.names]
        return "own import"
    if kind is ast.JoinedStr:
        # Some versions of Python 3.12 leave empty strings in these.
        node = ast.JoinedStr([each for each in node.values if not (isinstance(each, ast.Constant) and not each.value)])
    elif kind is ast.Call and _is_option(node, imports):
        node = ast.Call(node.func, node.args[1:], node.keywords)
    fields = {}
    for name in kind._fields:
        if name not in IDLE_FIELDS and (value := getattr(node, name, None)) is not None and value != []:
            fields[name] = _canonical(value, imports)
    return [kind.__name__, fields]


def _never_runs(node: Any) -> bool:
    return _is_docstring(node) or _is_for_type_checkers(node)


def _is_option(node: Any, imports: list[OwnImport]) -> bool:
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == OPTION
    return is_call and any(each.bound_as == each.member == OPTION for each in imports)


def _is_for_type_checkers(node: Any) -> bool:
    is_bare_if = isinstance(node, ast.If) and not node.orelse
    return is_bare_if and isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _is_own_import(node: Any) -> bool:
    return isinstance(node, ast.ImportFrom) and str(node.module).split(".")[0] == PACKAGE_NAME
