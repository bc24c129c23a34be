"""Accounts for every key in an artifact's config, so that none can change the model unseen."""

from collections.abc import Collection, Iterator
from typing import Any

from weightsmith.base.jsonfiles import Json
from weightsmith.records.verdict import CheckFailed, Verdict

CHECK = "config keys"


def check_config_keys(name: str, stated: Json, allowed: Json, elsewhere: Collection[str], verdict: Verdict) -> None:
    """Fails on a key that has a wrong value or is unknown.

    Keys are paths with dots. `allowed` has the values that each may take, and other checks read the `elsewhere`.
    """
    found = dict(leaves(stated))
    for key, value in found.items():
        if key in allowed and not _is_among(value, allowed[key]):
            raise CheckFailed(CHECK, f"{key} in {name} is {value!r}, and this model needs {_in_words(allowed[key])}.")
        if key not in allowed and key not in elsewhere:
            raise CheckFailed(CHECK, f"{name} has the key {key}, whose effect the gate does not know.")
    verdict.passed(CHECK, f"All {len(found)} keys of {name} are accounted for.")


def leaves(config: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of a nested config with its path, joined by dots."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _is_among(value: Any, allowed: list[Any] | range) -> bool:
    # A range would compare anything but an integer with each of its members.
    return (isinstance(allowed, list) or isinstance(value, int)) and value in allowed


def _in_words(allowed: list[Any] | range) -> str:
    if isinstance(allowed, range):
        return f"a number from {allowed.start} to {allowed.stop - 1}"
    return " or ".join(map(repr, allowed))
