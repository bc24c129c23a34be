"""Runs a module as `python -m` does, but with no traceback for a Ctrl-C, even while that module is being imported.

`python -m weightsmith.host.start MODULE ARGUMENTS`

Python's own start would print one too, so whoever starts this has SIGINT ignored or blocked until then.
"""

import gc
import os
import runpy
import signal
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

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


def keep_bytecode() -> None:
    """Has Python store the bytecode of what it imports, and has imported, even under PYTHONDONTWRITEBYTECODE.

    Each job is a new process, and would spend longer on compiling than on starting. Compiling all the packages when
    they are installed would take ten times as long as this.
    """
    if not sys.dont_write_bytecode:
        return
    sys.dont_write_bytecode = False
    specs = [vars(module).get("__spec__") for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    for spec in specs:
        is_lacking = spec and isinstance(spec.loader, SourceFileLoader) and not os.access(spec.cached, os.F_OK)
        if spec and is_lacking and os.access(spec.origin, os.W_OK):
            # It compiles the module and stores that, and runs nothing.
            spec.loader.get_code(spec.loader.name)


if __name__ == "__main__":
    # There is nothing to clean up until the module sets its own handler, and an import can swallow an exception.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    keep_bytecode()
    sys.argv.pop(0)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
