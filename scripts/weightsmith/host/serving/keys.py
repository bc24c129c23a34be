"""A server's API key. It travels in the environment, since every user of a machine can read its command lines."""

import os
import re
from collections.abc import Sequence

from weightsmith.base.errors import UserError
from weightsmith.evaluate.runtimes.llamacpp.serve import first_key
from weightsmith.evaluate.runtimes.serving import KEY_VARIABLE

# Every spelling that a server takes: llama-server also has --api_key, and MLC any start of the name.
KEY_FLAG = re.compile(r"--ap(?:i(?:[-_](?:k(?:ey?)?)?)?)?(?:=(.*))?", re.DOTALL)


def split_off_keys(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns a command line without --api-key, and the values that it had."""
    others, keys, remaining = [], [], iter(words)
    for word in remaining:
        if flag := KEY_FLAG.fullmatch(word):
            keys.append(next(remaining, "") if flag[1] is None else flag[1])
        else:
            others.append(word)
    return others, keys


def given_key() -> str | None:
    """Returns the user's key, if any. An empty one is refused: it is mostly an unset variable, and protects nothing."""
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not (key.isascii() and key.isprintable() and first_key(key) and key == key.strip()):
        raise UserError(
            f"The key in --api-key or {KEY_VARIABLE} is empty, or can't be sent in an HTTP header. Give one of "
            "printable ASCII characters, with no space at either end, or leave it out."
        )
    return key
