"""Runs a bundle's scripts as on a board: with no Python on the path, and nothing of ours in the environment."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from openai import DefaultHttpxClient, OpenAI

from support.workspace import Run, sha256

# What a bundle's scripts may call. All are in every Ubuntu.
TOOLS = (
    "cat chgrp chmod cp cut date dd dirname flock grep head id ldd ln ls mkdir mktemp mv paste readlink rm sed sh "
    "sha256sum sort sync systemd-sysusers tail tr uname wc xargs"
)
STAND_IN = Path(__file__).parents[1] / "stand_ins/systemctl.py"


@dataclass(frozen=True)
class Board:
    root: Path

    @classmethod
    def create(cls, root):
        for folder in ("tools", "etc", "run/systemd/system"):
            (root / folder).mkdir(parents=True)
        for tool in TOOLS.split():
            (root / "tools" / tool).symlink_to(shutil.which(tool) or pytest.skip(f"needs {tool}"))
        (root / "etc/group").write_text("root:x:0:\nvideo:x:44:\n")
        board = cls(root)
        board.replace_tool("systemctl", f'ROOT="{root}" exec {sys.executable} -I {STAND_IN} "$@"')
        return board

    def replace_tool(self, name, script):
        (path := self.root / "tools" / name).unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def start(self, *command, **variables):
        return subprocess.Popen(
            list(map(str, command)),
            cwd="/",
            env={"PATH": str(self.root / "tools"), **{name: str(value) for name, value in variables.items()}},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *command, **variables):
        process = self.start(*command, **variables)
        output = process.communicate()[0]
        return Run(process.returncode, output)

    def install(self, bundle, *flags):
        return self.run(bundle / "install", "--root", self.root, *flags)

    def version(self, link):
        path = self.root / "opt/weightsmith" / link
        return path.readlink().name if path.is_symlink() else None

    @contextmanager
    def serving(self, *command, **variables):
        """Gives the port."""
        port = free_port()
        with self.start(*command, "--port", port, **variables) as process:
            try:
                lines = []
                while "listening on" not in "".join(lines[-1:]):
                    lines.append(process.stdout.readline())
                    assert lines[-1], "".join(lines)
                yield port
            finally:
                process.kill()


def free_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


def client_at(port, key="none"):
    http = DefaultHttpxClient(trust_env=False)
    return OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, http_client=http, max_retries=0)


def capital_of_france(port, key="none"):
    """Returns the name of the model, and its answer."""
    with client_at(port, key) as client:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        answer = client.chat.completions.create(model="any", messages=messages, temperature=0, max_tokens=10)
    return answer.model, answer.choices[0].message.content


def version_of(bundle):
    return sha256(bundle / "SHA256SUMS")[:12]


def sealed_again(bundle, **settings):
    """Changes a bundle's settings and renews its digests, so that only a later check can find a fault in it."""
    text = (bundle / "settings.sh").read_text()
    for name, value in settings.items():
        text = re.sub(rf"^{name}=.*\n", "", text, flags=re.MULTILINE) + f"{name}='{value}'\n"
    (bundle / "settings.sh").write_text(text)
    names = [line[66:] for line in (bundle / "SHA256SUMS").read_text().splitlines()]
    (bundle / "SHA256SUMS").write_text("".join(f"{sha256(bundle / name)}  {name}\n" for name in names))
    return bundle
