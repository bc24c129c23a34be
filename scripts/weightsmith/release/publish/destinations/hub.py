"""A result in a repository of the Hugging Face Hub."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors

from weightsmith.base.errors import UserError, printable
from weightsmith.base.jsonfiles import parse_json
from weightsmith.host.config.addresses import HubAddress, parse_source
from weightsmith.host.network import trust_on_host
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.repository.layout import RECORDS, is_record, stored_as
from weightsmith.release.publish.signing import SIGNATURE
from weightsmith.release.results.record import Record, parse_record, read_record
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

    def _read_provenance(self) -> bytes:
        address = self._address
        entry = hub.resolve(address.repository, address.revision, posixpath.join(address.path, PROVENANCE))
        return hub.read_small_file(entry | {"repository": address.repository}, PROVENANCE)

    def upload(self, files: Mapping[str, Path], *, public: bool) -> str:
        """Commits the files in place of an earlier result, and returns the address that will always mean them."""
        address, api = self._address, HfApi()
        records = [read_record(path) for name, path in files.items() if name == PROVENANCE or is_record(name)]
        with hub.explained(address.repository):
            try:
                api.create_repo(address.repository, private=not public, exist_ok=True)
                if address.revision != "main":
                    api.create_branch(address.repository, branch=address.revision, exist_ok=True)
                listed, prefix = api.list_repo_files(address.repository, revision=address.revision), self._placed("")
                there = {name.removeprefix(prefix) for name in listed if name.startswith(prefix)}
                earlier = (
                    self._earlier_result(there, records[0])
                    if PROVENANCE in files
                    else self._earlier_quants(there, records)
                )
                stale = map(self._placed, earlier & there - files.keys())
                # The records go last, so that none ever names a file that is not there yet.
                names = sorted(files, key=lambda name: posixpath.basename(name) == PROVENANCE)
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

    def _earlier_result(self, there: set[str], record: Record) -> set[str]:
        """The files of an earlier result in the same place, which this one replaces."""
        if any(map(is_record, there)):
            raise self._taken("a repository of GGUF files, whose card", record.target)
        if PROVENANCE not in there:
            return set()
        earlier = parse_record(parse_json(self._read_provenance(), PROVENANCE), str(self._address))
        if earlier.target != record.target:
            raise self._taken(f"a {printable(earlier.target)}, whose record", record.target)
        return {*earlier.files, *earlier.beside, SIGNATURE}

    def _earlier_quants(self, there: set[str], records: list[Record]) -> set[str]:
        """The files that these records replace. Any other quant stays, with its record."""
        if PROVENANCE in there:
            raise self._taken("a single result, whose record", "gguf")
        folders = tuple(f"{RECORDS}/{record.target}/" for record in records)
        stored = {each for record in records for name in record.files for each in stored_as(name, there)}
        return stored | {name for name in there if name.startswith(folders)}

    def _taken(self, holding: str, folder: str) -> UserError:
        return UserError(
            f"{self._address} holds {holding} would be lost. Publish to a folder of its own, such as "
            f"hf://{self._address.repository}/{folder}."
        )
