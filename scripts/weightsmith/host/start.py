"""Runs a module as `python -m` does, but with no traceback for a Ctrl-C, even while that module is being imported.

`python -m weightsmith.host.start MODULE ARGUMENTS`

Python's own start would print one too, so whoever starts this has SIGINT ignored or blocked until then.
"""

import gc
import runpy
import signal
import sys
from types import TracebackType

# At its default rate, the collector takes a tenth of the time of importing Snakemake.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def end_quietly_on_interrupt() -> None:
    """Suppresses the traceback of an uncaught Ctrl-C."""
    usual = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not issubclass(kind, KeyboardInterrupt):
            usual(kind, error, traceback)

    sys.excepthook = report
    if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    # There is nothing to clean up until the module sets its own handler, and an import can swallow an exception.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
