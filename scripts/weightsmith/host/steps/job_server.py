"""Does a run's local jobs as forks of one process that has done their imports, which take longer than most jobs.

Snakemake still starts and awaits a process for each job, which is `job_client.py`. The fork takes over that one's
arguments, environment and streams, and ends if it does. The server ends when its standard input closes.
"""

import gc
import importlib
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from weightsmith.host.steps import job_client
from weightsmith.host.steps.job_client import SERVER_VARIABLE, STANDARD_STREAMS, is_same_user

CLIENT = Path(job_client.__file__)


@contextmanager
def serving_jobs() -> Iterator[None]:
    """Runs a server for the jobs that this process starts. They can connect at once, while it is still starting."""
    name = f"weightsmith-{uuid.uuid4().hex}"
    with socket.create_server(f"\0{name}", family=socket.AF_UNIX, backlog=socket.SOMAXCONN) as listener:
        command = [sys.executable, "-m", "weightsmith.host.start", __name__, str(listener.fileno())]
        # It inherits this, so a Ctrl-C waits until it can end quietly.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    os.environ[SERVER_VARIABLE] = name
    with server:
        yield


def _serve(listener: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if is_same_user(connection):
                _start_job(listener, connection)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    listener.close()
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _start_job(listener: socket.socket, connection: socket.socket) -> None:
    streams: list[int] = []
    # A client may be killed before it has asked.
    with suppress(EOFError, ConnectionError, ValueError):
        streams = socket.recv_fds(connection, 1, len(STANDARD_STREAMS))[1]
        with connection.makefile("rb") as reader:
            request = marshal.load(reader)
        module = importlib.import_module(request[0][0])
        # So that a fork shares these objects' pages with the server.
        gc.freeze()
        if os.fork() == 0:
            listener.close()
            _be_job(module, request, streams, connection)
    for stream in streams:
        os.close(stream)


def _be_job(module: ModuleType, request: list[Any], streams: list[int], connection: socket.socket) -> NoReturn:
    status = 1
    try:
        for stream, number in zip(streams, STANDARD_STREAMS, strict=True):
            os.dup2(stream, number)
            os.close(stream)
        sys.argv[:], environment, folder = request
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        threading.Thread(target=_end_with_client, args=(connection,), daemon=True).start()
        module.main()
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        with suppress(OSError):
            connection.sendall(bytes([status]))
        os._exit(status)


def _end_with_client(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.recv(1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
