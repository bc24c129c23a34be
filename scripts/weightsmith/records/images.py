"""How an order names an image."""

from msgspec import Struct

from weightsmith.base.jsonfiles import Json


class VendorImage(Struct, frozen=True):
    pinned_name: str
    """NAME@DIGEST. For a user's SIF file, its name and its own digest."""
    file: str | None = None
    python: str | None = None
    wheels: list[Json] = []
    """What the image lacks, to be installed beside it for its `python`."""


ImageName = str | VendorImage
"""One of ours goes by its name in containers/images.yaml."""


class ImageMarker(Struct, frozen=True):
    """The output of the rule `build_image`. A step runs in the image whose marker is its first input."""

    image: ImageName
    sha256: str
