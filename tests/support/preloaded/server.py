"""Does an image's slow imports, and runs a fork for each step that client.py asks for: `python server.py SOCKET`."""

import ctypes
import gc
import importlib
import importlib.util
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

IMPORTS = ("numpy", "transformers.models.auto.tokenization_auto", "transformers.models.llama.modeling_llama")
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 32, 4096, 16384, 1 << 18
# A remount must repeat these. statvfs gives them the numbers that mount takes.
KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
# After a test run that was killed.
IDLE_SECONDS = 600
LIBC = ctypes.CDLL(None, use_errno=True)


def mount(source, destination, flags, kind=""):
    if LIBC.mount(os.fsencode(source), os.fsencode(destination), kind.encode(), ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), f"can't mount {source} on {destination}")


def enter_own_mounts(mounts):
    if user := os.getuid():
        group = os.getgid()
        os.unshare(os.CLONE_NEWUSER)
        for name, line in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(line)
    os.unshare(os.CLONE_NEWNS)
    mount("", "/", MS_REC | MS_PRIVATE)
    for source, destination, is_read_only in mounts:
        mount(source, destination, MS_BIND)
        if is_read_only:
            mount("", destination, MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(destination).f_flag & KEPT_FLAGS)
    mount("tmpfs", "/mnt", MS_RDONLY, "tmpfs")
    os.chdir("/job")
    sys.path_importer_cache.clear()


def end_with(connection):
    connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def run_step(connection):
    """Returns its exit status."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    (output,) = socket.recv_fds(connection, 1, 1)[1]
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        module, mounts = json.loads(connection.makefile().readline())
        enter_own_mounts(mounts)
        threading.Thread(target=end_with, args=[connection], daemon=True).start()
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as end:
        return end.code
    except BaseException:
        traceback.print_exc()
    return 1


def serve(address):
    gc.disable()
    for module in IMPORTS:
        if importlib.util.find_spec("torch" if module.startswith("transformers") else module):
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    address.unlink(missing_ok=True)
    listener = socket.create_server(str(address), family=socket.AF_UNIX)
    listener.settimeout(1)
    print("listening", flush=True)
    idle = 0
    while address.exists() and idle < IDLE_SECONDS:
        try:
            connection = listener.accept()[0]
        except TimeoutError:
            idle += 1
            continue
        idle = 0
        if os.fork() == 0:
            connection.sendall(bytes([run_step(connection)]))
            os.killpg(0, signal.SIGKILL)
        connection.close()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
