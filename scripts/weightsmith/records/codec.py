"""Between typed records and JSON. For the host alone: the images have no msgspec."""

from typing import Annotated, Any, TypeVar

import msgspec

from weightsmith.base.errors import UserError, printable

T = TypeVar("T")

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


def to_json(record: Any) -> Any:
    """Returns a record as plain dicts and lists."""
    return msgspec.to_builtins(record)


def from_json(value: Any, shape: type[T], fault: str, remedy: str) -> T:
    """Returns `value` as a `shape`, or raises `fault`. Unknown keys are ignored, so a later release may add some."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise UserError(f"{fault} ({printable(error):.200}). {remedy}") from None


def from_json_or_none(value: Any, shape: type[T]) -> T | None:
    """Returns `value` as a `shape`, or None for a damaged record that is simply made again."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return None


def is_plain_name(name: str) -> bool:
    """Returns whether a file name from elsewhere stays inside its folder."""
    return name.isprintable() and "\\" not in name and not any(part in ("", ".", "..") for part in name.split("/"))


def require_plain_names(*names: str) -> None:
    """Raises the error with which a record's `__post_init__` refuses a name that is not plain."""
    for name in names:
        if not is_plain_name(name):
            raise ValueError(f"{name!r} is no name of a file in a result")
