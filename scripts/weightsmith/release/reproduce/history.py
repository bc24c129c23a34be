"""The earlier commits of the repository that this Weightsmith was installed from.

A record is a stranger's data. So the repository is found from the installation alone, and git is given a record's
commit only once it has listed that commit itself, as an ancestor of the installed one.
"""

import importlib.metadata
import json
import re
import shlex
import shutil
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from weightsmith.base.errors import UserError
from weightsmith.host.programs import run_program
from weightsmith.records import version

COMMIT = re.compile(r"[0-9a-f]{40}")
GIT_FAILED = "git can't read the repository that Weightsmith was installed from."


class HistoryMissing(UserError):
    """The commit may be an ancestor, but there is no history here to show it."""


def installed_from() -> Path | str | None:
    """Returns the clone, or the URL of the repository, that this code came from. A wheel's file names neither."""
    if not version.COMMIT_FILE.exists():
        return version.CLONE
    try:
        # Installers write this down, as PEP 610 describes.
        origin = json.loads(importlib.metadata.distribution("weightsmith").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        return None
    if origin.get("vcs_info", {}).get("vcs") == "git":
        return str(origin["url"])
    return Path(url2pathname(urlsplit(origin["url"]).path)) if "dir_info" in origin else None


@dataclass(frozen=True)
class History:
    repository: Path | str | None
    installed: str | None
    """The commit, as `version.commit` gives it."""
    scratch: Path
    """A folder to fetch a repository into."""

    def check_out(self, commit: str | None, folder: Path) -> None:
        """Writes the files of `commit` into `folder`, or says why they may not be run."""
        if commit is None or not COMMIT.fullmatch(commit):
            raise UserError("The record names no commit, or one whose files had been edited.")
        if commit not in self._ancestors:
            if self._git("rev-parse", "--is-shallow-repository").strip() == "true":
                raise HistoryMissing(
                    f"{self.repository} is a shallow clone without commit {commit}. `git fetch --unshallow` there "
                    "brings the rest."
                )
            raise UserError(
                f"Its commit, {commit}, is no ancestor of the installed one. If that is a later release, upgrade."
            )
        archive = self.scratch / f"{commit}.tar"
        self._git("archive", f"--output={archive}", commit)
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")

    @cached_property
    def _ancestors(self) -> set[str]:
        repository, installed = self.repository, (self.installed or "").removesuffix("-dirty")
        is_gone = isinstance(repository, Path) and not (repository / ".git").exists()
        if repository is None or is_gone or not installed:
            raise HistoryMissing("This Weightsmith was not installed from a git repository that is still there.")
        if not shutil.which("git"):
            raise HistoryMissing("git is not installed.")
        try:
            if isinstance(repository, str):
                self._git("init", "--bare")
                self._git("fetch", "--no-tags", "--update-shallow", "--", repository, installed)
            return set(self._git("rev-list", installed, "--").split())
        except UserError as error:
            raise HistoryMissing(str(error)) from None

    def _git(self, *arguments: str) -> str:
        folder = (self.repository if isinstance(self.repository, Path) else self.scratch) / ".git"
        self.scratch.mkdir(parents=True, exist_ok=True)
        return run_program(["git", f"--git-dir={folder}", "--no-replace-objects", *arguments], GIT_FAILED)

    def commands(self, commit: str, arguments: list[str]) -> list[str]:
        """Returns the shell commands with which a user runs `weightsmith reproduce ARGUMENTS` of that commit."""
        clone = f"weightsmith-{commit[:7]}"
        repository = shlex.quote(self.repository) if isinstance(self.repository, str) else "WEIGHTSMITHS_REPOSITORY"
        return [
            f"git clone {repository} {clone} &&",
            f"git -C {clone} merge-base --is-ancestor {commit} HEAD &&",
            f"git -C {clone} checkout {commit} &&",
            f"uv run --no-dev --project {clone} weightsmith reproduce {shlex.join(arguments)}",
        ]
