"""conda-forge's Ollama, on loopback and with a store of its own."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from support.oracles import DOWNLOADS, made_once
from weightsmith.host.images.packages import install_conda
from weightsmith.host.programs import guarded
from weightsmith.host.store.digests import value_digest

LOCK = json.loads((Path(__file__).parents[1] / "data/ollama.linux-64.lock.json").read_text())


class Ollama:
    def __init__(self, program, variables):
        self._program, self._variables = program, variables
        self.client = httpx2.Client(base_url=f"http://{variables['OLLAMA_HOST']}", timeout=600, trust_env=False)

    def create(self, name, result):
        command = [self._program, "create", name, "--file", result / "Modelfile"]
        done = subprocess.run(command, env=self._variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def ask(self, route, **request):
        answer = self.client.post(f"/api/{route}", json={"stream": False, **request}).json()
        assert "error" not in answer, answer
        return answer

    def prompt(self, name, messages, **request):
        """What Ollama would give the model for a chat, or else its error."""
        options = {"num_thread": 1, "num_ctx": 4096}
        body = {"model": name, "messages": messages, "options": options, "truncate": False, **request}
        answer = self.client.post("/api/chat", json=body | {"stream": False, "_debug_render_only": True}).json()
        return answer.get("error") or answer["_debug_info"]["rendered_template"]


@contextmanager
def running_ollama(home):
    name = f"ollama-{value_digest(LOCK)[:12]}"
    with made_once(name) as draft:
        if draft:
            install_conda(LOCK["conda"], draft / "env", DOWNLOADS / name / "env")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = DOWNLOADS / name / "env/bin/ollama"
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
