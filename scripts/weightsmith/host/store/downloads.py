"""Which downloads can be had again: those that the Hub, when asked just before they go, gives to anyone.

A URL may be signed or gone, and is in no record. Access to a gated or private repository may end at any time.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.network import trust_on_host
from weightsmith.host.store.digests import stamps_folder
from weightsmith.host.store.inventory import Entry, Inventory

SECONDS_TO_ANSWER = 5
FILES_AT_ONCE = 8
REFUSALS = (401, 403, 404, 410, 451)


def irreplaceable(inventory: Inventory) -> set[str]:
    """Returns the names of the downloads that are known to be so without asking."""
    downloads = (entry for entry in inventory.entries if entry.kind == "download")
    return {each.name for each in downloads if "repository" not in each.params or _refusal_mark(each).exists()}


def without_irreplaceable(inventory: Inventory, choose: Callable[[set[str]], Collection[Entry]]) -> set[Entry]:
    """Returns a choice in which the Hub still gives every download. `choose` is told the names of those that stay."""
    staying, confirmed = irreplaceable(inventory), set[Entry]()
    while True:
        chosen = set(choose(staying))
        if not (download := next((each for each in chosen - confirmed if each.kind == "download"), None)):
            return chosen
        answer = _is_public(download.params)
        if answer:
            confirmed.add(download)
        elif answer is None:
            staying |= {each.name for each in inventory.entries if each.kind == "download" and each not in confirmed}
        else:
            staying.add(download.name)
            with suppress(OSError):
                stamps_folder().mkdir(exist_ok=True)
                _refusal_mark(download).touch()


def _refusal_mark(download: Entry) -> Path:
    return stamps_folder() / f"irreplaceable-{download.name}"


def _is_public(params: Json) -> bool | None:
    """Asks for each file's headers, without a token. Returns None if the Hub can't be reached."""
    # Imported here because the Hub's client takes time to load.
    from concurrent.futures import ThreadPoolExecutor

    import httpx2
    from huggingface_hub import errors

    try:
        trust_on_host()
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            return all(pool.map(partial(_has_file, params), params["files"]))
    except errors.HfHubHTTPError as error:
        return False if error.response.status_code in REFUSALS else None
    except (httpx2.HTTPError, OSError, UserError):
        return None


def _has_file(params: Json, name: str) -> bool:
    from huggingface_hub import get_hf_file_metadata

    from weightsmith.sources.hub import file_url

    found = get_hf_file_metadata(file_url(params, name), token=False, timeout=SECONDS_TO_ANSWER)
    return found.etag in params["files"][name].values()
