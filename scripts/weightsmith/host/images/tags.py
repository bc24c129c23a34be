"""Pins a container image's tag to a digest, once for each working folder."""

import hashlib

from weightsmith.base.errors import UserError
from weightsmith.host.config.pins import pin_image, read_pins
from weightsmith.host.images.registry_names import RegistryName, parse_registry_name

ADVICE = "options.engine.image: write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], or the path of a .sif file."
# The names under which Apptainer takes them.
CREDENTIALS = ("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD")


def pinned(text: str, *, online: bool) -> str:
    """As NAME@DIGEST."""
    registry_name = parse_registry_name(text.removeprefix("docker://"), ADVICE)
    tagged = f"{registry_name.untagged}:{registry_name.tag or 'latest'}"
    digest = registry_name.digest or read_pins().images.get(tagged)
    if digest is None:
        if not online:
            raise UserError(f"{tagged} has not been resolved to a digest.")
        digest = _resolve(registry_name, tagged)
        pin_image(tagged, digest)
    return f"{registry_name.untagged}@{digest}"


def _resolve(registry_name: RegistryName, tagged: str) -> str:
    # Imported here because most runs ask no registry.
    from weightsmith.host.images.oci import Repository

    remedy = "Run once online, or name a copy of the image in options.engine.image."
    with Repository(registry_name, CREDENTIALS).explained(tagged, remedy) as repository:
        return f"sha256:{hashlib.sha256(repository.manifest()).hexdigest()}"
