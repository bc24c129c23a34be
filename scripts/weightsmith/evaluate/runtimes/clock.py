"""Shows a runtime's template engine a fixed day, since some chat templates print the date.

Today's date in a step's output would make every later step's key change from day to day.
"""

import calendar
import ctypes
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from weightsmith.model.tokenizer import FIXED_DAY


@contextmanager
def on_fixed_day(scratch: Path) -> Iterator[None]:
    """Sets local time to that day's midnight, for this process and those that it starts.

    The engines ask libc for the local time, and a time zone file can put that any number of years from UTC.
    """
    offset = calendar.timegm(FIXED_DAY.timetuple()) - int(time.time())
    zone, before = scratch.absolute() / "fixed-day.tzif", os.environ.get("TZ")
    # RFC 8536: a header that counts one type of local time and its name, and then these two.
    zone.write_bytes(struct.pack(">4s16x6liBB4s", b"TZif", 0, 0, 0, 0, 1, 4, offset, 0, 0, b"UTC"))
    os.environ["TZ"] = str(zone)
    _read_time_zone()
    try:
        yield
    finally:
        if before is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = before
        _read_time_zone()


def _read_time_zone() -> None:
    """Not `time.tzset`, which refuses an offset of more than two days."""
    ctypes.CDLL(None).tzset()
