"""Typed access to settings that someone else wrote. A null counts as an absent setting."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

from weightsmith.base.errors import UserError

MAX_SIZE = 1 << 26


def _is_positive(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 < value <= sys.float_info.max


@dataclass(frozen=True)
class Fields:
    values: Mapping[str, Any]
    origin: str

    def has(self, key: str) -> bool:
        """Returns whether the key is stated, and not as null."""
        return self.values.get(key) is not None

    def size(self, key: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        """Returns a whole number from 1 to `most`. Like all getters, it refuses a missing key that has no default."""
        value = self._get(key, default)
        if not _is_positive(value) or value != int(value) or value > most:
            raise self.refusal(key, f"a whole number from 1 to {most}")
        return int(value)

    def real(self, key: str, default: float | None = None) -> float:
        """Returns a finite number above 0."""
        value = self._get(key, default)
        if not _is_positive(value):
            raise self.refusal(key, "a number above 0")
        return float(value)

    def reals(self, key: str, count: int) -> list[float]:
        """Returns a list of exactly `count` finite numbers above 0."""
        value = self._get(key, None)
        if not isinstance(value, list) or len(value) != count or not all(map(_is_positive, value)):
            raise self.refusal(key, f"a list of {count} numbers above 0")
        return [float(item) for item in value]

    def flag(self, key: str, default: bool) -> bool:
        """Returns true or false, and refuses 0, 1 and texts."""
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self.refusal(key, "true or false")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        """Returns a string, and refuses any other type."""
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self.refusal(key, "a string")
        return value

    def section(self, key: str) -> "Fields":
        """Returns a nested object, which is empty if the key is absent."""
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise self.refusal(key, "an object")
        return Fields(value, self.origin)

    def ids(self, key: str) -> list[int]:
        """Returns one token id or several as a list, less the negative ones, an old way to say "none"."""
        value = self._get(key, [])
        ids = value if isinstance(value, list) else [value]
        if not all(type(item) is int or (type(item) is float and item.is_integer()) for item in ids):
            raise self.refusal(key, "a token id or a list of them")
        return [int(item) for item in ids if item >= 0]

    def refusal(self, key: str, expected: str) -> UserError:
        """Returns the error for a key whose value is not what `expected` describes."""
        found = f"is {self.values[key]!r:.60}" if self.has(key) else "is missing"
        return UserError(f"{self.origin}: `{key}` {found}, but must be {expected}. Correct the file.")

    def _get(self, key: str, default: Any) -> Any:
        return self.values[key] if self.has(key) else default
