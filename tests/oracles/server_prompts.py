"""The chat prompts of the whole llama-server, over HTTP, beside those that the gate gets without it."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.chats import chat_prompts

POLL_SECONDS = 0.05


class _Connection(http.client.HTTPConnection):
    def __init__(self, address: Path) -> None:
        super().__init__("localhost")
        self._address = address

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(str(self._address))


def _ask(address: Path, route: str, body: Json | None = None) -> tuple[int, Json]:
    connection = _Connection(address)
    try:
        connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def _is_ready(address: Path) -> bool:
    try:
        return _ask(address, "/health")[0] == http.HTTPStatus.OK
    except OSError:
        return False


def servers_prompts(model: Path, chats: list[Json], scratch: Path) -> list[Json]:
    """Returns for each chat the `text` and `ids` that llama-server makes of it, or an `error`."""
    # A socket file, so that no port is opened even where there is no container.
    address = scratch / "llama.sock"
    command = [
        *("llama-server", "--model", str(model), "--host", str(address), "--jinja", "--ctx-size", "256"),
        *("--parallel", "1", "--no-warmup", "--no-repack", "--no-ui", "--fit", "off", "--offline", "-t", "1"),
    ]
    with subprocess.Popen(command) as server:
        try:
            while not _is_ready(address):
                if server.poll() is not None:
                    return [{"error": "llama-server does not start with this template"} for _ in chats]
                time.sleep(POLL_SECONDS)
            return [_prompt(address, probe) for probe in chats]
        finally:
            server.kill()
            address.unlink(missing_ok=True)


def _prompt(address: Path, probe: Json) -> Json:
    status, answer = _ask(address, "/apply-template", probe)
    if status != http.HTTPStatus.OK:
        return {"error": answer["error"]["message"]}
    # The same flags with which the server tokenises the prompt of a chat completion.
    request = {"content": answer["prompt"], "add_special": True, "parse_special": True}
    return {"text": answer["prompt"], "ids": _ask(address, "/tokenize", request)[1]["tokens"]}


def answer(files, chats):
    with tempfile.TemporaryDirectory() as folder, on_fixed_day(scratch := Path(folder)):
        return [[servers_prompts(file, chats, scratch), chat_prompts(Path(file), chats)] for file in files]
