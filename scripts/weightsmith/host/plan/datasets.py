"""Pins the Hub's data sets that lm-evaluation-harness reads, as a source is pinned. Only its image knows which."""

from weightsmith.base.errors import UserError, readable_size
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.exams.harness.files import DATASETS_FILE, OPTION, dataset_folder
from weightsmith.host.config.addresses import HubAddress
from weightsmith.host.plan.listings import list_hub, remember
from weightsmith.host.store.manifest import Manifest
from weightsmith.sources.hub import DATASET_PREFIX

# The library that reads a data set wants all its configurations there.
MOST_BYTES = 5_000_000_000


def pinned_datasets(listed: Manifest) -> dict[str, tuple[str, Json]]:
    """Pins the listed datasets, and returns each one's address and download parameters by its folder."""
    pinned = {}
    for repository, revision in read_json(listed.path(DATASETS_FILE))["datasets"]:
        listing = list_hub(HubAddress(DATASET_PREFIX + repository, revision))
        params = listing.download_params([name for name in listing.names if not name.startswith(".")])
        if (size := sum(file["size"] for file in params["files"].values())) > MOST_BYTES:
            raise UserError(
                f"{OPTION}: the data set {repository} has {readable_size(size)}, and the limit is "
                f"{readable_size(MOST_BYTES)}. Write a task file that reads a local sample of it."
            )
        remember(listing)
        address = HubAddress(listing.address.repository, listing.pinned.commit)
        pinned[dataset_folder(repository, revision)] = (str(address), params)
    return pinned
