"""When to ask a server again, and how long to wait before that."""

import re
import time
from collections.abc import Mapping

from weightsmith.base.step import PROGRESS_MARK

PAUSES = (1, 2, 4, 8, 16)
# The Hub counts requests in windows of five minutes.
LONGEST_PAUSE = 330
TOO_MANY_REQUESTS = 429
PASSING_STATUSES = (408, 425, TOO_MANY_REQUESTS, 500, 502, 503, 504)


def asked_pause(status: int, headers: Mapping[str, str]) -> int:
    """In seconds. `RateLimit` comes with every answer, and says when the quota is renewed."""
    renewal = re.search(r";\s*t=(\d{1,9})", headers.get("RateLimit", "")) if status == TOO_MANY_REQUESTS else None
    later = re.fullmatch(r"\d{1,9}", headers.get("Retry-After", ""))
    return min(max(int(renewal[1]) + 1 if renewal else 0, int(later[0]) if later else 0), LONGEST_PAUSE)


def wait(pause: int, asked: int) -> None:
    if asked > pause:
        print(f"{PROGRESS_MARK}waiting {asked} s, as the server asks", flush=True)
    time.sleep(max(pause, asked))
