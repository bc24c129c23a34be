"""Turns the flags that `build` and `compare` share into a model's options."""

from argparse import Namespace
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.flags import FLAGS, parse_setting


def flag_values(arguments: Namespace) -> dict[str, Any]:
    """Returns the options that have a flag of their own and were given, as `block.key`."""
    given = {key: getattr(arguments, flag.removeprefix("--").replace("-", "_"), None) for key, flag in FLAGS.items()}
    return {key: value for key, value in given.items() if value is not None and value is not False}


def with_settings(values: dict[str, Any], settings: list[str]) -> Json:
    """Adds those of `--set`, and returns all in their blocks."""
    values = dict(values)
    for key, value in map(parse_setting, settings):
        if values.setdefault(key, value) != value:
            raise UserError(f"--set {key} contradicts another flag, which has given it a value. Leave out one of them.")
    options: Json = {}
    for key, value in values.items():
        block, _, name = key.partition(".")
        options.setdefault(block, {})[name] = value
    return options
