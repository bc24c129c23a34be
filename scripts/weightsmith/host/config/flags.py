"""The command line's way to an option: a flag of its own, or `--set KEY=VALUE`."""

import os
import re
from typing import Any

import yaml

from weightsmith.base.errors import UserError, suggestion
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.options import options_schema

COMMAND_LINE_VARIABLE = "WEIGHTSMITH_FROM_COMMAND_LINE"
FLAGS = {
    "normalize.base": "--base",
    "normalize.text_only": "--text-only",
    "quantize.text": "--calibrate",
    "quantize.fit": "--fit",
    "engine.device": "--device",
    "engine.draft": "--draft",
    "engine.leave": "--leave",
    "eval.text": "--eval-text",
    "eval.max_kl": "--max-kl",
    "eval.tasks": "--tasks",
    "eval.max_task_drop": "--max-task-drop",
    "eval.min_task_score": "--min-task-score",
}


def _rules() -> dict[str, Json]:
    blocks = options_schema()["properties"].items()
    return {f"{block}.{key}": rules for block, each in blocks for key, rules in each["properties"].items()}


def parse_setting(text: str) -> tuple[str, Any]:
    """Returns the option, as `block.key`, and its value."""
    key, has_value, value = (part.strip() for part in text.partition("="))
    key, known = key.removeprefix("options."), _rules()
    if key not in known:
        same_key = [name for name in known if name.endswith(f".{key}")]
        hint = f"Did you mean `{'` or `'.join(same_key)}`?" if same_key else suggestion(key, known)
        raise UserError(f"--set: there is no option `{key}`. {hint}")
    if not has_value:
        raise UserError(f"--set {key} has no value. Write --set {key}=VALUE.")
    types = known[key].get("type", "")
    if types == "array" or ("array" in types and value.startswith("[")):
        return key, [each.strip(" '\"") for each in value.strip("[]").split(",") if each.strip()]
    # A text stays as it is typed, even where it would be YAML.
    if "string" in types:
        return key, value
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value


def with_flags(message: str) -> str:
    """Adds how to set the options that an error names, for a user who has no config file."""
    if not os.environ.get(COMMAND_LINE_VARIABLE):
        return message
    known, named = _rules(), re.findall(r"options\.(\w+\.\w+)", message)
    flags = {key: FLAGS.get(key, f"--set {key}=VALUE") for key in named if key in known}
    ways = [f"{flag} for options.{key}" for key, flag in flags.items() if flag not in message]
    return f"{message}\n  On the command line, use {', and '.join(ways)}." if ways else message
