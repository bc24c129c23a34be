"""Runs a module as `python -m` does, but with no traceback for a Ctrl-C, even while that module is being imported.

`python -m weightsmith.host.start MODULE ARGUMENTS`
"""

import runpy
import sys
from types import TracebackType


def end_quietly_on_interrupt() -> None:
    usual = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not issubclass(kind, KeyboardInterrupt):
            usual(kind, error, traceback)

    sys.excepthook = report


if __name__ == "__main__":
    end_quietly_on_interrupt()
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
