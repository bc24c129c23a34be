"""Between typed records and JSON. For the host alone: the images have no msgspec."""

from typing import Annotated, Any, TypeVar

import msgspec

from weightsmith.base.errors import UserError, printable

T = TypeVar("T")

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


def to_json(record: Any) -> Any:
    return msgspec.to_builtins(record)


def from_json(value: Any, shape: type[T], fault: str, remedy: str) -> T:
    """Keys that `shape` does not know are ignored, so a later release may add figures and fields."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise UserError(f"{fault} ({printable(error):.200}). {remedy}") from None


def from_json_or_none(value: Any, shape: type[T]) -> T | None:
    """For a record that is simply made again where it is damaged."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return None


def require_plain_names(*names: str) -> None:
    """For a record's `__post_init__`. A file name from elsewhere must stay inside its folder."""
    for name in names:
        if not name.isprintable() or "\\" in name or any(part in ("", ".", "..") for part in name.split("/")):
            raise ValueError(f"{name!r} is no name of a file in a result")
