"""Where results are published.

Each kind has `upload(files, public=...)`. A remote one also has `download(folder)`,
which returns the path that its address names.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from weightsmith.base.errors import UserError
from weightsmith.host.config.addresses import REPOSITORY, parse_hub_address, public
from weightsmith.release.publish.destinations.folder import FolderDestination

if TYPE_CHECKING:
    from weightsmith.release.publish.destinations.hub import HubDestination
    from weightsmith.release.publish.destinations.oci import OciDestination

OCI_SCHEME = "oci://"
ADVICE = "Write hf://org/name[@branch][/folder] or oci://REGISTRY/NAME:TAG."


def destination(address: str) -> "HubDestination | OciDestination":
    """Returns the client for a Hub or registry address. Nothing is contacted yet."""
    # Imported here because each client takes time to load.
    if parse_hub_address(address):
        from weightsmith.release.publish.destinations.hub import HubDestination

        return HubDestination(address)
    if address.startswith(OCI_SCHEME):
        from weightsmith.release.publish.destinations.oci import OciDestination

        return OciDestination(address)
    raise UserError(f"{public(address)} is not a Hub or registry address. {ADVICE}")


def place_to_publish(address: str, published: Path) -> "HubDestination | OciDestination | FolderDestination":
    """Returns a remote destination, or a folder on this machine that lies apart from what is `published`."""
    path = Path(address).expanduser()
    if "://" in address or (parse_hub_address(address) and not path.exists()):
        return destination(address)
    if re.fullmatch(REPOSITORY, address) and not path.parent.is_dir():
        raise UserError(f"{address} could mean the Hub or a new folder. Write hf://{address} or ./{address}.")
    return FolderDestination(path, published)
