"""A job's inputs by their roles, which are the names that they have in its rule's `input:`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.host.store.manifest import Manifest, load_manifest

IMAGE = "image"
# A job only waits for these, so they are no part of its step's key.
AFTER = "after"


def by_role(wildcards: Any, input: Any) -> list[str]:
    """Returns a job's inputs as words of the form `role=path`. It is every rule's `params.inputs`."""
    named = {role: [given] if isinstance(given, str) else list(given) for role, given in input.items()}
    if len(input) > sum(map(len, named.values())):
        raise UserError("An input of this rule has no name. Name each, since that is how its step finds it.")
    named.pop(AFTER, None)
    if crowded := [role for role, paths in named.items() if len(paths) > 1]:
        raise UserError(f"The input `{crowded[0]}` has several files. Give each a name of its own.")
    return [f"{role}={paths[0]}" for role, paths in named.items() if paths]


def read_roles(words: Iterable[str]) -> dict[str, Path]:
    """Reads what `by_role` has written."""
    return {role: Path(path) for role, _, path in (word.partition("=") for word in words)}


def load_manifests(inputs: Mapping[str, Path]) -> dict[str, Manifest]:
    """Loads every input but the image."""
    return {role: load_manifest(path) for role, path in inputs.items() if role != IMAGE}
