"""Starts a runtime's server for the gate, on a socket in the step's own folder, and talks to it."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json

POLL_SECONDS = 0.05
SOCKET, LOG = "server.sock", "server.log"
ERROR = re.compile(r"\b\w+Error: .*| E .*")


class Refusal(UserError):
    """The server has answered with an error."""


class _Connection(HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        """Opens the Unix socket."""
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self._path))


class Client:
    def __init__(self, title: str, path: Path) -> None:
        self._title, self._path = title, path

    def text_of(self, route: str, request: Json | None = None) -> str:
        """Returns the server's answer, or raises with its error."""
        with closing(_Connection(self._path)) as connection:
            body, headers = json.dumps(request) if request else None, {"Content-Type": "application/json"}
            connection.request("POST" if request else "GET", route, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise Refusal(f"{self._title} refused {route}: {text:.400}")
        return text

    def ask(self, route: str, request: Json | None = None) -> Json:
        """Returns an answer that is JSON."""
        answer: Json = json.loads(self.text_of(route, request))
        return answer


@contextmanager
def running_server(title: str, command: Sequence[object], scratch: Path) -> Iterator[Client]:
    """Yields a client once the server has loaded. The command ends in the flag that takes a socket's path."""
    path = scratch / SOCKET
    path.unlink(missing_ok=True)
    words = [*map(str, command), str(path)]
    print("running:", *words, flush=True)
    # In a group of its own, since it may start workers.
    with (
        (scratch / LOG).open("w") as log,
        subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True) as process,
    ):
        try:
            yield _once_loaded(title, Client(title, path), process, scratch / LOG)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            print((scratch / LOG).read_text(errors="replace"), flush=True)


def _once_loaded(title: str, client: Client, process: "subprocess.Popen[bytes]", log: Path) -> Client:
    while process.poll() is None:
        with suppress(OSError, Refusal):
            client.text_of("/health")
            return client
        time.sleep(POLL_SECONDS)
    if process.returncode == -signal.SIGKILL:
        # The runner knows this status as a lack of memory.
        raise SystemExit(128 + signal.SIGKILL)
    # The first one, since the later ones only say that a worker has failed.
    lines = (line for line in log.read_text(errors="replace").splitlines() if "WARNING" not in line)
    cause = next((found[0].strip() for line in lines if (found := ERROR.search(line))), "no error.")
    raise UserError(f"{title} ended with status {process.returncode} as it loaded. Its log has: {cause:.400}")
