"""The text that models are compared on: the user's own, or the .jsonl file beside this module."""

from pathlib import Path

DEFAULT_TEXT = Path(__file__).with_suffix(".jsonl")
OPTION = "options.eval.text"
