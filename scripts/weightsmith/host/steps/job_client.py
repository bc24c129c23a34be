"""Has the run's job server do a job, and exits with its status: `python -IS job_client.py MODULE ARGUMENTS`.

A cluster's node has no server, and there this process becomes the job. It imports next to nothing, since its whole
purpose is to start fast. Whoever starts it has SIGINT ignored: the job gets that by itself.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys

SERVER_VARIABLE = "WEIGHTSMITH_JOB_SERVER"
STANDARD_STREAMS = (0, 1, 2)
KILLED = 128 + 9


def is_same_user(connection: "_socket.socket") -> bool:
    """Tells whether the other end is this user's. An abstract socket has no permissions of its own."""
    process_user_group = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(process_user_group[4:8], sys.byteorder) == os.geteuid()


def _ask(connection: "_socket.socket") -> int:
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in STANDARD_STREAMS)
    try:
        connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        connection.sendall(marshal.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))  # noqa: PTH109
        # The job ends when this side closes, and its status still comes back.
        _signal.signal(_signal.SIGTERM, lambda *_: connection.shutdown(_socket.SHUT_WR))
        status = connection.recv(1)
    except OSError:
        return KILLED
    return status[0] if status else KILLED


if __name__ == "__main__":
    server, name = _socket.socket(_socket.AF_UNIX), os.environ.get(SERVER_VARIABLE)
    if name and server.connect_ex(f"\0{name}") == 0 and is_same_user(server):
        sys.exit(_ask(server))
    os.execv(sys.executable, [sys.executable, "-m", "weightsmith.host.start", *sys.argv[1:]])
