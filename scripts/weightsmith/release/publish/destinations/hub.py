"""A result in a repository of the Hugging Face Hub."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import parse_json
from weightsmith.host.config.addresses import HubAddress, parse_source
from weightsmith.host.network import trust_on_host
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.destinations.replacing import in_order_of_writing, records_among, replaced_files
from weightsmith.release.publish.repository.layout import RECORDS, is_record, stored_as
from weightsmith.release.results.record import Record, parse_record
from weightsmith.sources import hub

REFUSALS = (401, 403)
# As the Hub advises: it checks each file within the time limit of one request.
MOST_FILES_A_COMMIT = 100


def _root_and_member(path: str) -> tuple[str, str]:
    member = re.search(rf"(?:^|/)({RECORDS}/[^/]+|[^/]+\.gguf)$", path)
    return (path[: member.start()], member[1]) if member else (path, "")


class HubDestination:
    def __init__(self, address: str) -> None:
        parsed = parse_source(address.removesuffix(f"/{PROVENANCE}"))
        assert isinstance(parsed, HubAddress)
        self._address = parsed
        trust_on_host()

    def download(self, folder: Path) -> Path:
        """Brings a result's folder, or of a repository its records and the GGUF files that the address names."""
        address = self._address
        root, named = _root_and_member(address.path)
        listed = hub.resolve(address.repository, address.revision, root)
        params = listed | {"repository": address.repository, "files": listed["files"] | listed["nested"]}

        def record_at(name: str) -> Record:
            return parse_record(parse_json(hub.read_small_file(params, name), name), str(address))

        if PROVENANCE in listed["files"]:
            names = [*listed["files"], *(record_at(PROVENANCE).files.keys() & listed["nested"].keys())]
        else:
            names = [name for name in params["files"] if name.startswith(f"{RECORDS}/")]
            for name in list(filter(is_record, names)):
                stored = [each for file in record_at(name).files for each in stored_as(file, listed["files"])]
                if named in ("", posixpath.dirname(name), *stored):
                    names += stored
        if not any(name == PROVENANCE or is_record(name) for name in names):
            raise UserError(f"{address} has no {PROVENANCE}. Name what `weightsmith publish` has put there.")
        for name in dict.fromkeys(names):
            hub.download_file(params, name, folder / name, lambda done, size: None)
        return folder / named

    def _read_record(self) -> Record:
        address = self._address
        entry = hub.resolve(address.repository, address.revision, posixpath.join(address.path, PROVENANCE))
        content = hub.read_small_file(entry | {"repository": address.repository}, PROVENANCE)
        return parse_record(parse_json(content, PROVENANCE), str(address))

    def upload(self, files: Mapping[str, Path], *, public: bool) -> str:
        """Commits the files in place of an earlier result, and returns the address that will always mean them."""
        address, api = self._address, HfApi()
        records = records_among(files)
        with hub.explained(address.repository):
            try:
                api.create_repo(address.repository, private=not public, exist_ok=True)
                if address.revision != "main":
                    api.create_branch(address.repository, branch=address.revision, exist_ok=True)
                listed, prefix = api.list_repo_files(address.repository, revision=address.revision), self._placed("")
                there = {name.removeprefix(prefix) for name in listed if name.startswith(prefix)}
                earlier = replaced_files(files, there, self._read_record, str(address), f"hf://{address.repository}")
                stale, names = map(self._placed, earlier - files.keys()), in_order_of_writing(files)
                operations: list[CommitOperationAdd | CommitOperationDelete] = [
                    *(CommitOperationAdd(self._placed(name), files[name]) for name in names),
                    *map(CommitOperationDelete, sorted(stale)),
                ]
                commit = self._commit(api, operations, f"Publish {', '.join(record.target for record in records)}")
            except errors.HfHubHTTPError as error:
                if error.response.status_code not in REFUSALS:
                    raise
                raise UserError(
                    f"The Hub does not let you write to {address.repository}. Set HF_TOKEN to a token that may, or "
                    "run `hf auth login`."
                ) from None
            except (ValueError, errors.OfflineModeIsEnabled) as error:
                raise UserError(f"{address.repository}: {error}") from None
        return str(HubAddress(address.repository, commit, address.path))

    def _commit(self, api: HfApi, operations: list[CommitOperationAdd | CommitOperationDelete], title: str) -> str:
        """Returns the last commit."""
        starts = range(0, len(operations), MOST_FILES_A_COMMIT)
        for number, start in enumerate(starts, 1):
            commit = api.create_commit(
                self._address.repository,
                operations[start : start + MOST_FILES_A_COMMIT],
                commit_message=title if len(starts) == 1 else f"{title}, part {number} of {len(starts)}",
                revision=self._address.revision,
            )
        return commit.oid

    def _placed(self, name: str) -> str:
        return posixpath.join(self._address.path, name)
