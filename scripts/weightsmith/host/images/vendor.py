"""Images that are not ours: which one a builder runs in, pinning its tag, and pulling it."""

import hashlib
import os
from functools import cache
from pathlib import Path

import yaml

from weightsmith.base.devices import Device
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.pins import pin_image, read_pins
from weightsmith.host.images.locks import this_platform
from weightsmith.host.images.registry_names import RegistryName, parse_registry_name
from weightsmith.host.images.sif import COMPRESSION
from weightsmith.host.images.tools import apptainer_program
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.programs import run_program
from weightsmith.host.store.digests import file_digest, value_digest
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.images import VendorImage

VENDOR = "vendor"
ADVICE = "options.engine.image: write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], or the path of a .sif file."
# The names under which Apptainer takes them.
CREDENTIALS = ("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD")


def vendor_digest(image: VendorImage) -> str:
    """Returns a vendor image's recipe digest. It leaves out the name, so a mirror's copy is the same image."""
    return value_digest([image.pinned_name.rpartition("@")[2], image.wheels, this_platform().conda])


def pull_digest(image: VendorImage) -> str:
    """Returns the digest without the wheels, so that builders which add different ones share a download."""
    return vendor_digest(VendorImage(image.pinned_name))


@cache
def _definitions() -> Json:
    definitions: Json = yaml.safe_load((WORKFLOW / "containers/vendor.yaml").read_text())
    return definitions


def definitions_for(device: Device) -> Json:
    """Returns containers/vendor.yaml's images for a device's platform, by the builder."""
    return definitions_on(device.jetpack)


def definitions_on(jetpack: str | None) -> Json:
    """Returns the same for a release of JetPack, or with None for a discrete GPU."""
    definitions: Json = _definitions()[f"jetpack-{jetpack}" if jetpack else "cuda"]
    return definitions


def vendor_definition(builder: str, title: str, device: Device, options: EngineOptions) -> Json:
    """Returns the image that the options name, or else the one known for this builder and device."""
    if options.image:
        return {"image": options.image}
    if builder not in definitions_for(device):
        raise UserError(
            f"No image with {title} is known for {device}. Name one in options.engine.image, or ask for "
            "another builder."
        )
    definition: Json = definitions_for(device)[builder]
    return definition


def vendor_image(definition: Json, *, online: bool) -> VendorImage:
    """Pins a definition: a tag to its digest in the registry, and a SIF file to its own digest."""
    if not definition["image"].endswith(".sif"):
        pinned_name = _pinned(definition["image"], online=online)
        return VendorImage(pinned_name, None, definition.get("python"), definition.get("wheels", []))
    path = Path(definition["image"]).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"{path}: no such file. Correct options.engine.image.")
    return VendorImage(f"{path.name}@sha256:{file_digest(path)}", str(path))


def _pinned(text: str, *, online: bool) -> str:
    """Returns NAME@DIGEST. A tag is resolved once for each working folder."""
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


def pull(pinned_name: str, target: Path) -> None:
    """Downloads an image from its registry, and writes it as a SIF file."""
    program, insecure = (
        apptainer_program(),
        ["--no-https"] if parse_registry_name(pinned_name, ADVICE).is_on_loopback else [],
    )
    settings = {
        # The default, gzip at its highest level, takes several times as long. `pull` would ignore this setting.
        "APPTAINER_MKSQUASHFS_ARGS": " ".join(COMPRESSION),
        # /tmp is too small for these images, and on some machines it is memory.
        "APPTAINER_TMPDIR": str(target.parent),
        "PATH": f"{program.parent}:{os.environ.get('PATH', os.defpath)}",
    }
    run_program(
        [program, "--quiet", "--nocolor", "build", "--disable-cache", *insecure, target, f"docker://{pinned_name}"],
        f"{pinned_name} can't be pulled. Check the network, and that the cache has room for three times its size.",
        env=os.environ | settings,
    )
