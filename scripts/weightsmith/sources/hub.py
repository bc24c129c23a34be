"""Asks the Hugging Face Hub, or in offline mode the user's Hub cache. Runs on the host too."""

import posixpath
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import (
    HfApi,
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.sources.digests import KIND_OF_LENGTH, has_digest, matches
from weightsmith.sources.download import connection_fault, download, retried
from weightsmith.sources.layout import is_read_from_subfolder
from weightsmith.sources.licence import licence_of

SIGN_IN = "set HF_TOKEN to a token that may read it, or run `hf auth login`"
DATASET_PREFIX = "datasets/"


def _repo(repository: str) -> Json:
    """As the Hub's client names it."""
    kind = "dataset" if repository.startswith(DATASET_PREFIX) else "model"
    return {"repo_id": repository.removeprefix(DATASET_PREFIX), "repo_type": kind}


@contextmanager
def explained(repository: str) -> Iterator[None]:
    """Turns the Hub's refusals and failed connections into errors that name a remedy."""
    try:
        try:
            yield
        except httpx2.HTTPStatusError as error:
            hf_raise_for_status(error.response)
            raise
    except errors.GatedRepoError:
        raise _gated(repository) from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{repository} has no such branch, tag or commit. Correct what follows the @.") from None
    except (errors.HfHubHTTPError, httpx2.HTTPStatusError) as error:
        status = error.response.status_code
        if status not in (401, 403, 404):
            raise UserError(f"{repository}: the Hub answered {status}. Try again later.") from None
        raise UserError(
            f"{repository} is not on the Hub, or is private ({status}). Check its name, and if it is "
            f"private, {SIGN_IN}. If you meant a local folder, there is none by that name."
        ) from None
    except errors.HFValidationError as error:
        raise UserError(f"{repository}: {error}") from None
    except httpx2.RequestError as error:
        raise UserError(
            f"{repository}: {connection_fault(error)}. To use only your Hub cache, set HF_HUB_OFFLINE=1."
        ) from None


def _gated(repository: str) -> UserError:
    return UserError(f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, then {SIGN_IN}.")


def resolve(repository: str, revision: str, path: str) -> Json:
    """Returns the commit, and the files of the folder that `path` is or lies in. `nested` has its subfolders'."""
    with explained(repository):
        lister = _list_cached if constants.HF_HUB_OFFLINE else _list_online
        commit, files, licence_name = retried(lambda: lister(repository, revision))
    folder = posixpath.dirname(path) if path in files else path
    prefix = posixpath.join(folder, "")
    below = {name.removeprefix(prefix): files[name] for name in sorted(files) if name.startswith(prefix)}
    if not below:
        raise UserError(f"{repository} has no `{path}` at {revision}. Correct the path.")
    inside = {
        name: listed if has_digest(listed) else listed | _hidden_digest(repository, commit, prefix + name)
        for name, listed in below.items()
        if "/" not in name or is_read_from_subfolder(name) or repository.startswith(DATASET_PREFIX)
    }
    files |= {prefix + name: listed for name, listed in inside.items()}
    near = sorted((name for name in files if posixpath.dirname(name) in ("", folder)), key=len)

    def read(name: str) -> bytes:
        place, file = posixpath.split(name)
        return read_small_file(
            {"repository": repository, "commit": commit, "folder": place, "files": {file: files[name]}}, file
        )

    licence = licence_of(licence_name, {name: files[name]["size"] for name in near}, read)
    nested = {name: listed for name, listed in below.items() if name not in inside}
    return {"commit": commit, "folder": folder, "files": inside, "licence": licence, "nested": nested}


def _hidden_digest(repository: str, commit: str, name: str) -> Json:
    """A gated repository's listing has asterisks for digests. The file's own headers have it, if we may read that."""
    with explained(repository):
        tag = (
            retried(lambda: get_hf_file_metadata(hf_hub_url(filename=name, revision=commit, **_repo(repository)))).etag
            or ""
        )
    if not has_digest(found := {KIND_OF_LENGTH.get(len(tag), ""): tag}):
        raise _gated(repository)
    return found


def _list_online(repository: str, revision: str) -> tuple[str, Json, str | None]:
    api = HfApi()
    info = api.repo_info(revision=revision, timeout=60, **_repo(repository))
    commit = info.sha or revision
    try:
        entries = list(api.list_repo_tree(revision=commit, recursive=True, **_repo(repository)))
    except errors.HfHubHTTPError as error:
        if error.response.status_code != 404:
            raise
        raise UserError(
            f"{repository}: the Hub says that `{revision}` is commit {commit}, but cannot list its files (404). "
            f"This happens with a mirror that lacks that commit. Name one that it has: {repository}@COMMIT."
        ) from None
    files = {
        entry.path: {"size": entry.size} | ({"sha256": entry.lfs.sha256} if entry.lfs else {"git_sha1": entry.blob_id})
        for entry in entries
        if isinstance(entry, RepoFile)
    }
    tags = getattr(info, "tags", None) or ()
    return commit, files, next((tag.partition(":")[2] for tag in tags if tag.startswith("license:")), None)


def _list_cached(repository: str, revision: str) -> tuple[str, Json, str | None]:
    entry = Path(constants.HF_HUB_CACHE) / repo_folder_name(**_repo(repository))
    branch_file = entry / "refs" / revision
    commit = branch_file.read_text().strip() if branch_file.is_file() else revision
    snapshot = entry / "snapshots" / commit
    if not snapshot.is_dir():
        raise UserError(f"{repository}@{revision} is not in your Hub cache. Unset HF_HUB_OFFLINE for one run.")
    files = (path for path in snapshot.rglob("*") if path.is_file())
    return commit, {path.relative_to(snapshot).as_posix(): _cached_identity(path) for path in files}, None


def _cached_identity(path: Path) -> Json:
    """A cached file is a link to a blob that is named for the Hub's digest."""
    blob = path.readlink().name if path.is_symlink() else ""
    kind = KIND_OF_LENGTH.get(len(blob))
    if kind is None:
        raise UserError(f"{path} is not a link, so its digest is unknown. Name its folder as a local source.")
    return {"size": path.stat().st_size, kind: blob}


def _place(params: Json, name: str) -> Json:
    filename = posixpath.join(params["folder"], name)
    return {"filename": filename, "revision": params["commit"], **_repo(params["repository"])}


def file_url(params: Json, name: str) -> str:
    """Returns the address of a listed file at the pinned commit."""
    return hf_hub_url(**_place(params, name))


def copies_in_hub_cache(params: Json) -> dict[str, Path]:
    """Returns the paths of the listed files that the user's Hub cache has, unchecked."""
    found = {name: try_to_load_from_cache(**_place(params, name)) for name in params["files"]}
    return {name: Path(path) for name, path in found.items() if isinstance(path, str)}


def download_file(params: Json, name: str, target: Path, report: Callable[[int, int], None]) -> None:
    """Downloads a listed file and checks its digest. Refuses a name that leads out of the folder."""
    repository, expected = params["repository"], params["files"][name]
    if constants.HF_HUB_OFFLINE:
        raise UserError(f"{name} of {repository} is not whole in your Hub cache. Unset HF_HUB_OFFLINE for one run.")
    if ".." in name.split("/") or name.startswith("/"):
        raise UserError(f"{repository} lists a file outside its own folder. Do not trust it.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with explained(repository):
        if expected["size"] <= constants.MAX_HTTP_DOWNLOAD_SIZE:
            download(file_url(params, name), build_hf_headers(), target, expected, report)
            return
        # The Hub serves a file this large through Xet alone.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            Path(hf_hub_download(local_dir=folder, **_place(params, name))).replace(target)
    if not matches(target, expected):
        raise UserError(f"{name} of {repository} does not have the Hub's digest. Run again.")


def read_small_file(params: Json, name: str) -> bytes:
    """Returns a listed file's content, from the user's Hub cache if that has it intact."""
    copy = copies_in_hub_cache(params).get(name)
    if copy and matches(copy, params["files"][name]):
        return copy.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        download_file(params, name, Path(folder) / name, lambda done, size: None)
        return (Path(folder) / name).read_bytes()
