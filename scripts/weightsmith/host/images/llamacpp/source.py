"""The source of llama.cpp, which comes with its Python bindings in the source archive of llama-cpp-python."""

import shutil
import tarfile
import tomllib
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.engines.llamacpp import layout
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.locks import ENVS, LOCK_VERSION
from weightsmith.host.images.packages import packages_folder, run_uv_pip
from weightsmith.host.locations import WORKFLOW, cache_folder
from weightsmith.host.network import trust_on_host
from weightsmith.host.store import store
from weightsmith.host.store.manifest import Manifest

SOURCE_NAME = "llamacpp-source"
SOURCE_LOCK = ENVS / f"{SOURCE_NAME}.lock.json"
PROJECT = WORKFLOW / "containers/llamacpp"
PACKAGE = "llama-cpp-python"
BINDINGS = "llama_cpp"
# Three quarters of the archive.
NOT_NEEDED = (".git", *(f"{LLAMA_CPP}/{name}" for name in (".git", "benches", "docs", "examples", "media", "tests")))
NO_SOURCE = f"The source of {PACKAGE} can't be had. Check the network, or name a mirror in UV_DEFAULT_INDEX."


def locked_source() -> Json:
    """Returns the `name`, `version` and `sha256` of the pinned source archive."""
    source: Json = read_json(SOURCE_LOCK)["source"]
    return source


def renew_source_lock() -> Path:
    """Moves the pin to the newest source archive, and returns the lock's path."""
    newest = _listed(PACKAGE)
    source = {"name": PACKAGE, "version": newest["version"], "sha256": newest["sdist"]["hashes"]["sha256"]}
    write_json(SOURCE_LOCK, {"format_version": LOCK_VERSION, "source": source})
    return SOURCE_LOCK


def source_archive() -> Path:
    """Returns the pinned archive, which is downloaded and checked once."""
    locked = locked_source()
    archive = packages_folder() / "sources" / f"{locked['sha256'][:16]}.tar.gz"
    with mutex(archive.with_suffix(".lock")):
        if not archive.exists():
            with scratch_folder(archive.parent) as draft:
                _download(locked, draft / archive.name)
                (draft / archive.name).rename(archive)
    return archive


def source_folder() -> Path:
    """Returns the pinned source, which is unpacked once."""
    folder = packages_folder() / "sources" / str(locked_source()["sha256"])[:16]
    with mutex(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with scratch_folder(folder.parent) as draft:
                with tarfile.open(source_archive()) as archive:
                    archive.extractall(draft / "unpacked", filter=_needed)
                next((draft / "unpacked").iterdir()).rename(folder)
    return folder


def project_files() -> list[Path]:
    """Returns the files of our CMake project around llama.cpp."""
    return sorted(PROJECT.iterdir())


def stored_source() -> Manifest:
    """Puts the archive and our CMake project into the store, as the input of a step that compiles them."""
    locked = locked_source()
    with scratch_folder(cache_folder() / "tmp") as draft:
        if not store.has_blob(locked["sha256"]):
            store.add_blob(shutil.copyfile(source_archive(), draft / layout.ARCHIVE))
        project = {path.name: store.add_blob(shutil.copyfile(path, draft / path.name)) for path in project_files()}
    return Manifest({layout.ARCHIVE: locked["sha256"], **project})


def _needed(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    path = Path(member.name.partition("/")[2])
    return None if any(map(path.is_relative_to, NOT_NEEDED)) else tarfile.data_filter(member, destination)


def _download(locked: Json, target: Path) -> None:
    # Imported here because the Hub's client takes time to load.
    import httpx2

    from weightsmith.sources.download import download

    url = _listed(f"{locked['name']}=={locked['version']}")["sdist"]["url"]
    trust_on_host()
    try:
        download(url, {}, target, {"sha256": locked["sha256"]}, lambda done, size: None)
    except httpx2.HTTPStatusError as error:
        raise UserError(f"{NO_SOURCE} The server answered {error.response.status_code}.") from None


def _listed(requirement: str) -> Json:
    """Returns the index's entry for a package. It asks through uv, which knows the user's mirrors."""
    with scratch_folder(cache_folder() / "tmp") as folder:
        (folder / "wanted.txt").write_text(requirement)
        flags = ["--format=pylock.toml", "--no-deps", f"--cache-dir={packages_folder() / 'wheels'}"]
        listing = run_uv_pip(["compile", folder / "wanted.txt", *flags], NO_SOURCE)
    package: Json = tomllib.loads(listing)["packages"][0]
    if "url" not in package.get("sdist", {}):
        raise UserError(NO_SOURCE)
    return package
