"""Where results are published.

Each kind has `upload(files, public=...)`, and `download(folder)`, which returns the path that its address names.
"""

from typing import TYPE_CHECKING

from weightsmith.base.errors import UserError
from weightsmith.host.config.addresses import parse_hub_address, public

if TYPE_CHECKING:
    from weightsmith.release.publish.destinations.hub import HubDestination
    from weightsmith.release.publish.destinations.oci import OciDestination

ADVICE = "Write hf://org/name[@branch][/folder] or oci://REGISTRY/NAME:TAG."


def destination(address: str) -> "HubDestination | OciDestination":
    """Returns the client for a Hub or registry address. Nothing is contacted yet."""
    # Imported here because each client takes time to load.
    if parse_hub_address(address):
        from weightsmith.release.publish.destinations.hub import HubDestination

        return HubDestination(address)
    if address.startswith("oci://"):
        from weightsmith.release.publish.destinations.oci import OciDestination

        return OciDestination(address)
    raise UserError(f"{public(address)} is not a Hub or registry address. {ADVICE}")
