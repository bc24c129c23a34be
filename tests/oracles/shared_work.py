"""What calibration's workers do with their pieces of work."""

import threading
from functools import partial

from weightsmith.running.workers import Workers

THREADS = 3


def failure_in(pool, is_failing):
    """Returns the error that reaches the caller when each thread has one piece, and some of them fail."""
    together = threading.Barrier(THREADS, timeout=60)

    def work(_):
        together.wait()
        if is_failing(threading.current_thread() is threading.main_thread()):
            raise KeyError("planted")

    try:
        pool.map(work, range(THREADS))
    except KeyError as error:
        return error.args[0]
    return None


def answer():
    with Workers(THREADS) as pool:
        return {
            "nested": list(pool.map(lambda base: list(pool.map(partial(pow, base), range(4))), range(9))),
            "empty": list(pool.map(abs, [])),
            "failures": [failure_in(pool, rule) for rule in (bool, lambda is_caller: not is_caller, lambda _: False)],
        }
