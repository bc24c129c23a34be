"""Takes out of a text what tells of the user, for a report that goes to strangers."""

import getpass
import os
import re
import socket
from pathlib import Path

from weightsmith.host.locations import WORKFLOW, cache_folder
from weightsmith.host.network import network_environment, secrets_in

SECRET_NAME = re.compile("TOKEN|PASSWORD|SECRET|USERNAME|_KEY", re.IGNORECASE)
# A shorter one would be found in every word.
SHORTEST_SECRET = 4
PATTERNS = {
    r"(?<=://)[^/\s'\"]+": "<host>",
    r"[\w.+-]+@[\w-]+(\.[\w-]+)+": "<email>",
    r"(?<![\w.])\d{1,3}(\.\d{1,3}){3}(?![\w.]*\w)": "<address>",
    r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": "<uuid>",
}


def anonymous(text: str) -> str:
    secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
    for secret in (*secrets_in(network_environment()), *secrets):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "<secret>")
    folders = {Path.cwd(): "<here>", Path.home(): "<home>", WORKFLOW: "<weightsmith>", cache_folder(): "<cache>"}
    spellings = {str(each): label for path, label in folders.items() for each in (path, path.resolve()) if each.name}
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, spellings[spelling])
    for pattern, label in PATTERNS.items():
        text = re.sub(pattern, label, text)
    for name, label in ((socket.gethostname(), "<host>"), (getpass.getuser(), "<user>")):
        text = re.sub(rf"\b{re.escape(name)}\b", label, text)
    return text
