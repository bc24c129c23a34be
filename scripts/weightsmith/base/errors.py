"""The one exception that reaches users as a message instead of a traceback, and wording for messages."""

import difflib
from collections.abc import Iterable, Mapping


class UserError(Exception):
    """A fault that the user can mend. The message names the file, the cause and the remedy."""


class TemplateRefusal(UserError):
    """A chat template has raised an error on a chat."""


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Returns a sentence with the nearest valid name, or with all of them when none is near."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean `{nearest[0]}`?" if nearest else f"Valid here: {', '.join(names)}."


def listing(names: Iterable[str], most: int = 5) -> str:
    """Joins the first few names with commas, and counts the rest."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: object) -> str:
    """Escapes a stranger's text, so that it can't start a line of its own or steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def readable_size(count: float) -> str:
    """Spells a number of bytes in decimal units, as `91.7 MB`."""
    unit, scale = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6)) if count >= s), ("kB", 1e3))
    return f"{count / scale:.1f} {unit}"


def readable_shares(shares: Mapping[str, float]) -> str:
    """Spells shares as `80% Q4_K, 20% Q6_K`, without those that would round to 0%."""
    return ", ".join(f"{share:.0%} {name}" for name, share in shares.items() if share >= 0.005)
