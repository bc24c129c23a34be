"""A bundle's README.md: its engine's card, with another way to run it."""

import re

from weightsmith.release.pages.card import as_text
from weightsmith.release.pages.engine_usage import CLIENT

RUN_IT = re.compile(r"^## Run it\n.*?(?=^## )", re.MULTILINE | re.DOTALL)
COMMANDS = """\
```sh
sh check                     # compares this machine's probabilities with the PC's, and prints the speed
sh serve                     # an OpenAI-compatible server on 127.0.0.1:8080
sudo sh install              # checks it, and serves it now and after each boot
sudo sh install --rollback   # goes back to the version before
```"""


def bundle_card(engine_card: str, machine: str) -> str:
    """Takes the kind of machine that it runs on, in words."""
    sections = [
        "## Run it",
        f"This folder is for {as_text(machine)}. It needs no Python, container or network.",
        COMMANDS,
        "Each has a `--help`. An application then calls the server with any OpenAI client:",
        CLIENT,
    ]
    return RUN_IT.sub(lambda _: "\n\n".join(sections) + "\n\n", engine_card, count=1)
