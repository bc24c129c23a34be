"""Files behind plain URLs. Runs on the host too.

A signed URL is a secret, so it travels in the environment alone, under the digest of its file.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json

LINK_PREFIX = "WEIGHTSMITH_LINK_"


def link_variable(sha256: str) -> str:
    """Returns the name of the environment variable that holds the URL of the file with this digest."""
    return LINK_PREFIX + sha256


def link_of(params: Json, name: str) -> str:
    """Returns a listed file's URL from the environment."""
    return os.environ[link_variable(params["files"][name]["sha256"])]


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turns a failed request for a file into an error that does not quote its URL."""
    import httpx2
    from huggingface_hub.errors import OfflineModeIsEnabled

    from weightsmith.sources.download import connection_fault

    # Never the error's own text, which quotes the URL.
    try:
        yield
    except httpx2.HTTPStatusError as error:
        fault = f"the server answered {error.response.status_code}. If its link has expired, ask for a new one"
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        fault = connection_fault(error)
    except OfflineModeIsEnabled:
        fault = "it is not in the cache. Unset HF_HUB_OFFLINE for one run"
    else:
        return
    raise UserError(f"{name}: {fault}.")
