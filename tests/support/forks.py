"""Runs Python scripts as forks of one process that has done their imports, which take most of their time.

Run as a script, this module is that process. Its arguments are the modules to import.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


class Forks:
    """One script at a time."""

    def __init__(self, python, modules, environment):
        self._server = subprocess.Popen(
            [python, "-P", __file__, *modules],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        atexit.register(self._server.communicate)

    def run(self, arguments, folder, environment):
        """Gives the exit status and all that was printed."""
        with tempfile.NamedTemporaryFile() as output:
            request = [arguments, folder, environment, output.name]
            print(json.dumps(request, default=str), file=self._server.stdin, flush=True)
            child = int(self._server.stdout.readline())
            try:
                status = int(self._server.stdout.readline())
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(child, signal.SIGKILL)
                self._server.stdout.readline()
                raise
            return status, Path(output.name).read_text(errors="replace")


def _become(arguments, folder, environment, output):
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(1, 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[:] = arguments
    sys.orig_argv[1:] = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def _serve():
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            _become(*json.loads(line))
            return
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
