"""A result in a repository of the Hugging Face Hub, put there in one commit."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from weightsmith.errors import UserError, printable
from weightsmith.host.config.addresses import HubAddress, parse_source
from weightsmith.host.network import trust_on_host
from weightsmith.jsonfiles import parse_json
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.record import parse_record, read_record
from weightsmith.release.signing import SIGNATURE
from weightsmith.sources import hub

REFUSALS = (401, 403)


class HubDestination:
    def __init__(self, address: str) -> None:
        parsed = parse_source(address.removesuffix(f"/{PROVENANCE}"))
        assert isinstance(parsed, HubAddress)
        self._address = parsed
        trust_on_host()

    def download(self, folder: Path) -> None:
        """Brings the files of its folder, and of the subfolders those that its record names."""
        address = self._address
        listed = hub.resolve(address.repository, address.revision, address.path)
        if PROVENANCE not in listed["files"]:
            raise UserError(f"{address} has no {PROVENANCE}. Name what `weightsmith publish` has put there.")
        params = listed | {"repository": address.repository, "files": listed["files"] | listed["nested"]}
        record = parse_record(parse_json(hub.read_small_file(params, PROVENANCE), PROVENANCE), str(address))
        for name in (*listed["files"], *(record.files.keys() & listed["nested"].keys())):
            hub.download_file(params, name, folder / name, lambda done, size: None)

    def _read_provenance(self) -> bytes:
        address = self._address
        entry = hub.resolve(address.repository, address.revision, posixpath.join(address.path, PROVENANCE))
        return hub.read_small_file(entry | {"repository": address.repository}, PROVENANCE)

    def upload(self, files: Mapping[str, Path], *, public: bool) -> str:
        """Returns the address that will always mean these files."""
        address, api = self._address, HfApi()
        target = read_record(files[PROVENANCE]).target
        with hub.explained(address.repository):
            try:
                api.create_repo(address.repository, private=not public, exist_ok=True)
                if address.revision != "main":
                    api.create_branch(address.repository, branch=address.revision, exist_ok=True)
                there = set(api.list_repo_files(address.repository, revision=address.revision))
                stale = {self._placed(name) for name in self._earlier_files(there, target) - files.keys()} & there
                commit = api.create_commit(
                    address.repository,
                    [
                        *(CommitOperationAdd(self._placed(name), path) for name, path in files.items()),
                        *map(CommitOperationDelete, sorted(stale)),
                    ],
                    commit_message=f"Publish {target}",
                    revision=address.revision,
                )
            except errors.HfHubHTTPError as error:
                if error.response.status_code not in REFUSALS:
                    raise
                raise UserError(
                    f"The Hub does not let you write to {address.repository}. Set HF_TOKEN to a token that may, or "
                    "run `hf auth login`."
                ) from None
            except (ValueError, errors.OfflineModeIsEnabled) as error:
                raise UserError(f"{address.repository}: {error}") from None
        return str(HubAddress(address.repository, commit.oid, address.path))

    def _placed(self, name: str) -> str:
        return posixpath.join(self._address.path, name)

    def _earlier_files(self, there: set[str], target: str) -> set[str]:
        """Those of an earlier result in the same place, which this one replaces."""
        if self._placed(PROVENANCE) not in there:
            return set()
        earlier = parse_record(parse_json(self._read_provenance(), PROVENANCE), str(self._address))
        if earlier.target != target:
            raise UserError(
                f"{self._address} holds a {printable(earlier.target)}, whose record would be lost. Publish to a folder "
                f"of its own, such as hf://{self._address.repository}/{target}."
            )
        return {*earlier.files, *earlier.beside, SIGNATURE}
