"""Downloads one file: resumed, retried and checked against its digest.

huggingface_hub's own download starts again in each new process and checks only the size, so its
session and headers are used here with requests of our own.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import httpx2
from huggingface_hub import constants, errors, get_session

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.retries import PASSING_STATUSES, with_retries
from weightsmith.sources.digests import matches

T = TypeVar("T")

HTTP_ERRORS = (errors.HfHubHTTPError, httpx2.HTTPStatusError, httpx2.RequestError)


def download(
    url: str, headers: Mapping[str, str], target: Path, expected: Json, report: Callable[[int, int], None]
) -> None:
    """Downloads `url` to `target`, going on from the partial file that a failure leaves beside it.

    A refusal is raised as `HTTPStatusError`.
    """
    partial = target.with_name(f"{target.name}.partial")

    def complete() -> None:
        if not partial.exists() or _size(partial) < expected.get("size", math.inf):
            _append(url, headers, partial, report)

    # A second time, since the partial file of an earlier run may have been damaged.
    for _ in range(2):
        try:
            with_retries(complete, HTTP_ERRORS, progress=lambda: _size(partial))
        except httpx2.HTTPStatusError as error:
            if error.response.status_code not in PASSING_STATUSES:
                raise
            raise _gave_up(target, f"the server answered {error.response.status_code}") from None
        except httpx2.RequestError as error:
            raise _gave_up(target, connection_fault(error)) from None
        if matches(partial, expected):
            partial.replace(target)
            return
        partial.unlink(missing_ok=True)
    raise UserError(
        f"{target.name}: downloaded twice, and twice it did not have the expected digest. "
        "Check the address and the digest, and any mirror or proxy on the way."
    )


def _gave_up(target: Path, fault: str) -> UserError:
    return UserError(f"{target.name}: {fault}. Run again, and the download goes on where it stopped.")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _append(url: str, headers: Mapping[str, str], partial: Path, report: Callable[[int, int], None]) -> None:
    had = _size(partial)
    with _get(url, headers, f"{had}-" if had else None) as response:
        if response.status_code == httpx2.codes.RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        with partial.open("ab" if response.status_code == httpx2.codes.PARTIAL_CONTENT else "wb") as handle:
            for chunk in response.iter_bytes():
                handle.write(chunk)
                report(handle.tell(), _whole_size(response))


def _whole_size(response: httpx2.Response) -> int:
    size = response.headers.get("Content-Range", "").rpartition("/")[2] or response.headers.get("Content-Length", "")
    return int(size) if size.isdecimal() else 0


def read_range(url: str, headers: Mapping[str, str], start: int, count: int) -> tuple[bytes, int]:
    """Returns some bytes of a remote file, and its whole size. Stops in time if the server ignores the range."""
    data = bytearray()
    with _get(url, headers, f"{start}-{start + count - 1}") as response:
        response.raise_for_status()
        skipped = 0 if response.status_code == httpx2.codes.PARTIAL_CONTENT else start
        for chunk in response.iter_bytes():
            data += chunk[skipped:]
            skipped = max(0, skipped - len(chunk))
            if len(data) >= count:
                break
        return bytes(data[:count]), max(_whole_size(response), len(data))


@contextmanager
def _get(url: str, headers: Mapping[str, str], span: str | None) -> Iterator[httpx2.Response]:
    asked = {**headers, "Accept-Encoding": "identity", **({"Range": f"bytes={span}"} if span else {})}
    with get_session().stream("GET", url, headers=asked, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as response:
        # The Hub's reason for a refusal is in the body.
        if response.is_error:
            response.read()
        yield response


def connection_fault(error: Exception) -> str:
    """Describes a failed connection, never in the error's own text, which may quote a signed address."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "the server's certificate is not trusted (name your own authorities in SSL_CERT_FILE)"
    return f"the connection failed ({type(error).__name__}; behind a proxy, set HTTPS_PROXY)"


def retried(ask: Callable[[], T]) -> T:
    """Asks again, twice, after a fault that may pass. A plan waits longer only where the server asks it to."""
    return with_retries(ask, HTTP_ERRORS, attempts=3)
