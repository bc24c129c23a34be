"""A result as an OCI artifact, with one layer for each file, as `oras pull` expects."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

import oras.defaults
import oras.oci

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import parse_json
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.oci import Repository
from weightsmith.host.images.registry_names import parse_registry_name
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.digests import hash_file
from weightsmith.records.codec import require_plain_names
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.repository.layout import is_record

ADVICE = "Write an address like oci://REGISTRY/NAME:TAG, with the name in lower case."
CREDENTIALS = ("ORAS_USER", "ORAS_PASS")
ARTIFACT_TYPE = "application/vnd.weightsmith.result.v1"
FILE_TYPE = "application/octet-stream"
EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
TITLE = oras.defaults.annotation_title
RETRY = "Check the network, and run again."


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class OciDestination:
    def __init__(self, address: str) -> None:
        self._address, self._registry_name = address, parse_registry_name(address.removeprefix("oci://"), ADVICE)
        if not self._registry_name.host:
            raise UserError(f"{address} names no registry. {ADVICE}")

    def upload(self, files: Mapping[str, Path], *, public: bool) -> str:
        """Uploads the files, moves the tag last, and returns the address that will always mean them."""
        if self._registry_name.digest or public:
            raise UserError(
                "Publish to a registry with a tag, not a digest, and without --public: "
                "the registry decides what is public."
            )
        with (
            Repository(self._registry_name, CREDENTIALS).explained(self._address, RETRY) as repository,
            scratch_folder(cache_folder() / "tmp") as scratch,
        ):
            (scratch / "config").write_text("{}")
            config = oras.oci.NewLayer(str(scratch / "config"), EMPTY_TYPE)
            repository.put_blob(scratch / "config", config["digest"])
            layers = []
            for name, path in files.items():
                layers.append(oras.oci.NewLayer(str(path), FILE_TYPE) | {"annotations": {TITLE: name}})
                print(f"uploading {name}", flush=True)
                repository.put_blob(path, layers[-1]["digest"])
            fields = {"artifactType": ARTIFACT_TYPE, "config": config, "layers": layers}
            repository.put_manifest(manifest := json.dumps(oras.oci.NewManifest() | fields).encode())
        return f"oci://{self._registry_name.untagged}@{_digest(manifest)}"

    def download(self, folder: Path) -> Path:
        """Brings every layer into `folder`, checked against its digest."""
        with Repository(self._registry_name, CREDENTIALS).explained(self._address, RETRY) as repository:
            manifest = repository.manifest()
            is_whole = self._registry_name.digest in (None, _digest(manifest))
            for name, digest in self._layers(manifest).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                repository.save_blob(digest, folder / name)
                is_whole &= f"sha256:{hash_file(folder / name)}" == digest
        if not is_whole:
            raise UserError(f"{self._address}: the registry's answer does not have its digest. Do not trust it.")
        return folder

    def _layers(self, manifest: bytes) -> dict[str, str]:
        """The digest of each file."""
        try:
            layers = parse_json(manifest, self._address)["layers"]
            files = {each["annotations"][TITLE]: each["digest"] for each in layers}
            require_plain_names(*files)
            is_result = len(files) == len(layers) and all(
                re.fullmatch(r"sha256:[0-9a-f]{64}", d) for d in files.values()
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            is_result = False
        if not is_result or not (PROVENANCE in files or any(map(is_record, files))):
            raise UserError(f"{self._address} has no {PROVENANCE}. Name what `weightsmith publish` has put there.")
        return files
