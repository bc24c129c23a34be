"""How a block of the config's options is declared: as a frozen dataclass whose fields are made by `option`.

The config's schema is derived from these, and steps read their parameters back into them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from weightsmith.base.jsonfiles import Json

T = TypeVar("T")

Route = Literal["native", "upstream"]
"""Whose converter writes a target: Weightsmith's, or that of the runtime's own project."""


@dataclass(frozen=True)
class NoOptions:
    pass


def option(description: str, default: Any = None, *, role: str | None = None, **limits: Any) -> Any:
    """Returns the field for one option, with its default and its part of the config's schema.

    `limits` are JSON Schema keywords, such as `minimum`.

    An option with a `role` holds an address: of the input with that role, or of an image. It is never recorded, since
    a path tells of the user's machine.
    """
    return field(default=default, metadata={"schema": {"description": description, **limits}, "role": role})


def read_options(block: type[T], values: Mapping[str, Any]) -> T:
    """Returns a block of options from those of `values` that it has, and leaves the others."""
    names = [each.name for each in fields(block)]  # type: ignore[arg-type]
    return block(**{name: values[name] for name in names if name in values})


def stated(options: Any, *names: str) -> Json:
    """Returns the options that have a value, less any address. With `names`, only those."""
    chosen = [
        each.name for each in fields(options) if not each.metadata["role"] and each.name in (names or [each.name])
    ]
    return {name: getattr(options, name) for name in sorted(chosen) if getattr(options, name) is not None}
