"""conda-forge's llama.cpp and Ollama: builds that are not ours. The tests use them too."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.packages import install_conda
from weightsmith.host.locations import cache_folder
from weightsmith.host.programs import guarded, run_program
from weightsmith.host.store.digests import value_digest

LOCKS = Path(__file__).absolute().parents[1] / "tests/data"
# Looked up at the import, before a test or a benchmark moves to a cache of its own.
DOWNLOADS = cache_folder() / "tests"


def programs_of(package: str) -> Path:
    """Installs a locked package once, and returns the folder of its programs."""
    lock = read_json(LOCKS / f"{package}.linux-64.lock.json")
    folder = DOWNLOADS / f"{package}-{value_digest(lock)[:12]}"
    with mutex(DOWNLOADS / f"{folder.name}.lock"), scratch_folder(DOWNLOADS) as draft:
        if not folder.exists():
            install_conda(lock["conda"], draft / "env", folder / "env")
            draft.rename(folder)
    return folder / "env/bin"


def llama_bench(files: Sequence[Path], *flags: str) -> list[Json]:
    """Runs llama-bench once over all the files, and returns its rows."""
    command = [programs_of("llama.cpp") / "llama-bench", *(each for file in files for each in ("-m", file))]
    rows: list[Json] = json.loads(run_program([*command, *flags, "-o", "json"], "llama-bench failed."))
    return rows


class Ollama:
    def __init__(self, program: Path, variables: dict[str, str]) -> None:
        self._program, self._variables = program, variables
        self.client = httpx2.Client(base_url=f"http://{variables['OLLAMA_HOST']}", timeout=600, trust_env=False)

    def create(self, name: str, result: Path) -> None:
        command: list[str | Path] = [self._program, "create", name, "--file", result / "Modelfile"]
        done = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def ask(self, route: str, **request: Any) -> Json:
        answer: Json = self.client.post(f"/api/{route}", json={"stream": False, **request}).json()
        assert "error" not in answer, answer
        return answer

    def prompt(self, name: str, messages: list[Json], **request: Any) -> str:
        """What Ollama would give the model for a chat, or else its error."""
        options = {"num_thread": 1, "num_ctx": 4096}
        body = {"model": name, "messages": messages, "options": options, "truncate": False, **request}
        answer = self.client.post("/api/chat", json=body | {"stream": False, "_debug_render_only": True}).json()
        return str(answer.get("error") or answer["_debug_info"]["rendered_template"])


@contextmanager
def running_ollama(home: Path) -> Iterator[Ollama]:
    """Runs Ollama on loopback, with a store of its own in `home`."""
    program = programs_of("ollama") / "ollama"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    # Some prompts hold today's date.
    variables |= {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    ollama = Ollama(program, variables)
    with guarded(["/bin/sh", "-c", 'exec "$0" serve >ollama.log 2>&1', str(program)], variables, home) as server:
        while server.poll() is None:
            with suppress(httpx2.TransportError):
                ollama.client.get("/api/version")
                break
            time.sleep(0.1)
        assert server.poll() is None, (home / "ollama.log").read_text()
        yield ollama
