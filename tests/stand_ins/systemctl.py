"""Starts and stops one service from its unit file, below the folder in ROOT. It knows what a bundle's unit uses."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from string import Template

ROOT = Path(os.environ["ROOT"])


def values(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line and line[0] != "#")


def stop(service):
    with suppress(FileNotFoundError, ProcessLookupError):
        pid = int((ROOT / f"run/{service}.pid").read_text())
        (ROOT / f"run/{service}.pid").unlink()
        os.kill(pid, signal.SIGTERM)
        while Path(f"/proc/{pid}/cmdline").read_text():
            time.sleep(0.02)


def start(service):
    unit = values(ROOT / f"etc/systemd/system/{service}.service")
    variables = {name: value.strip("'") for name, value in values(Path(f"{ROOT}{unit['EnvironmentFile']}")).items()}

    def command(key, **more):
        program, *words = (Template(word).substitute(variables, **more) for word in shlex.split(unit[key]))
        return [f"{ROOT}{program}", *words]

    with (ROOT / "run/journal").open("a") as log:
        environment = variables | {"PATH": "/usr/bin:/bin"}
        server = subprocess.Popen(command("ExecStart"), env=environment, cwd="/", stdout=log, stderr=log)
    (ROOT / f"run/{service}.pid").write_text(str(server.pid))
    waiting = subprocess.Popen(command("ExecStartPost", MAINPID=server.pid), env=environment)
    while waiting.poll() is None:
        server.poll()
        time.sleep(0.02)
    return waiting.returncode


verb, *services = sys.argv[1:]
assert verb in ("daemon-reload", "stop", "restart")
if services:
    stop(*services)
sys.exit(start(*services) if verb == "restart" else 0)
