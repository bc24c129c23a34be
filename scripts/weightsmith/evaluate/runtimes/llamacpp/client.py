"""Starts a llama-server for the gate, on a socket in the step's own folder, and talks to it."""

import json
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


class _Connection(HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        """Opens the Unix socket."""
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self._path))


class Client:
    def __init__(self, path: Path) -> None:
        self._path = path

    def ask(self, route: str, request: Json | None = None) -> Json:
        """Returns the server's answer, or raises with its error."""
        with closing(_Connection(self._path)) as connection:
            connection.request("POST" if request else "GET", route, json.dumps(request) if request else None)
            response = connection.getresponse()
            answer: Json = json.loads(response.read())
        if response.status != 200:
            raise UserError(f"llama-server refused {route}: {answer['error']['message']}")
        return answer


@contextmanager
def running_server(command: Sequence[object], scratch: Path) -> Iterator[Client]:
    """Yields a client once the server has loaded. Its output goes to the step's log."""
    path = scratch / "server.sock"
    path.unlink(missing_ok=True)
    words = [*map(str, command), "--host", str(path)]
    print("running:", *words, flush=True)
    with subprocess.Popen(words) as process:
        try:
            yield _once_loaded(Client(path), process)
        finally:
            process.kill()


def _once_loaded(client: Client, process: "subprocess.Popen[bytes]") -> Client:
    while process.poll() is None:
        with suppress(OSError, UserError):
            client.ask("/health")
            return client
        time.sleep(POLL_SECONDS)
    if process.returncode == -signal.SIGKILL:
        # The runner knows this status as a lack of memory.
        raise SystemExit(128 + signal.SIGKILL)
    raise UserError(f"llama-server ended with status {process.returncode} as it loaded. The step's log has its output.")
