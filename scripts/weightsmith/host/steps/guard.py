"""Runs a command, and ends all that it has started once it is done or standard input closes: `python guard.py COMMAND`.

The job holds the other end of that pipe, which so closes however the job ends. A signal to Apptainer would not do:
killed, it leaves the process that mounts its image. `programs.guarded` starts this.
"""

import marshal
import os
import signal
import sys
import threading


def _others_in_session() -> list[int]:
    members = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208  (pathlib would double the start)
        try:
            if pid != os.getpid() and os.getsid(pid) == os.getpid():
                members.append(pid)
        except OSError:
            continue
    return members


def _end_session() -> None:
    """Goes on until it finds no new process, since one may fork meanwhile."""
    ended: set[int] = set()
    while fresh := set(_others_in_session()) - ended:
        ended |= fresh
        for pid in fresh:
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:
                continue


def _await_the_jobs_end() -> None:
    os.read(0, 1)
    _end_session()


if __name__ == "__main__":
    # Not our own, since an image's library path is no good for the host's Python.
    environment = marshal.load(sys.stdin.buffer)
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    # Python ignores these, and its children would too.
    ignored = (signal.SIGPIPE, signal.SIGXFSZ)
    child = os.posix_spawn(sys.argv[1], sys.argv[1:], environment, file_actions=no_input, setsigdef=ignored)
    threading.Thread(target=_await_the_jobs_end, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _end_session()
    sys.exit(status if status >= 0 else 128 - status)
