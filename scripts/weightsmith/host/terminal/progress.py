"""How a job tells how far it is. It writes to standard error, which the live view reads."""

import os
import sys
import time
from pathlib import Path

LIVE_VARIABLE = "WEIGHTSMITH_LIVE_VIEW"
# Set by `build -n`, whose jobs are announced and never run.
LISTING_VARIABLE = "WEIGHTSMITH_LIST_JOBS"
LABEL_VARIABLE = "WEIGHTSMITH_JOB"
# ASCII's separators of records and of fields, which no message has.
MARK, SEPARATOR = "\x1e", "\x1f"
SECONDS_BETWEEN_PLAIN_LINES = 60


def label_of(log: Path) -> str:
    """Returns what the job with this log is called, such as `smollm2 gguf-q8_0 convert`."""
    return " ".join(log.with_suffix("").parts[1:])


class Reporter:
    def __init__(self, label: str | None = None) -> None:
        self._label, self._said_at = label or os.environ.get(LABEL_VARIABLE, "weightsmith"), time.monotonic()

    def report(self, text: str) -> None:
        """Shows an activity, which may end in a percentage. Off a terminal it prints at most one a minute."""
        if os.environ.get(LIVE_VARIABLE):
            print(f"{MARK}{self._label}{SEPARATOR}{text}", file=sys.stderr, flush=True)
        elif time.monotonic() - self._said_at >= SECONDS_BETWEEN_PLAIN_LINES:
            self._said_at = time.monotonic()
            print(f"{self._label}: {text}", file=sys.stderr, flush=True)
