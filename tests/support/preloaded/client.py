"""Has a preloaded container run one step: `python client.py FOLDER APPTAINER ARGUMENT...`."""

import csv
import fcntl
import hashlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

MOUNT = "--mount="


def start_server(address, command, image, python):
    """Returns once it listens. It sees the host below /mnt, and hides that from each step."""
    scratch = address.with_suffix(".tmp")
    scratch.mkdir(exist_ok=True)
    binds = [f"--bind={bind}" for bind in ("/:/mnt", f"{scratch}:/job", f"{scratch}:/tmp")]
    script = f"/mnt{Path(__file__).resolve().with_name('server.py')}"
    log = address.with_suffix(".log")
    with log.open("w") as errors:
        server = subprocess.Popen(
            [*command, *binds, image, python, "-s", "-P", script, f"/mnt{address}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    if not server.stdout.readline():
        sys.exit(log.read_text())


def main(folder, *arguments):
    *flags, image, python, _, _, module = arguments
    command = [flag for flag in flags if not flag.startswith(MOUNT)]
    mounts = []
    for _, source, destination, *read_only in csv.reader(f.removeprefix(MOUNT) for f in flags if f.startswith(MOUNT)):
        source = Path(source.removeprefix("source=")).resolve()
        mounts.append([f"/mnt{source}", destination.removeprefix("destination="), bool(read_only)])

    # Libraries read their variables on import, so each set of them has its own server.
    image = str(Path(image).resolve())
    variables = sorted(item for item in os.environ.items() if item[0].startswith("APPTAINERENV_"))
    address = Path(folder, hashlib.sha256(json.dumps([command, image, variables]).encode()).hexdigest()[:12])
    connection = socket.socket(socket.AF_UNIX)
    with address.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection.connect_ex(str(address)):
            start_server(address, command, image, python)
            connection.connect(str(address))
    socket.send_fds(connection, [b"\n"], [sys.stdout.fileno()])
    connection.sendall(json.dumps([module, mounts]).encode() + b"\n")
    status = connection.recv(1)
    return status[0] if status else "The step's process has died."


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
