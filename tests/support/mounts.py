"""A mount namespace of a test's own, with small or read-only disks and other users. The machine sees none of it."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

COVERS = Path("/mnt")


@dataclass(frozen=True)
class Mounts:
    pid: int

    def inside(self, workspace, *prefix):
        return replace(workspace, prefix=(*self._enter(workspace.folder), *prefix))

    def seen(self, path):
        """A path of the namespace, for the test's own process."""
        return Path(f"/proc/{self.pid}/root{path}")

    def disk(self, folder, size):
        folder.mkdir(exist_ok=True)
        self._do("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)

    def resize(self, folder, size):
        self._do("mount", "-o", f"remount,size={size}", folder)

    def read_only(self, folder):
        self._do("mount", "--bind", "-o", "ro", folder, folder)

    def let_others_reach(self, *paths):
        """Covers each closed folder above them with an open one, which holds only the way to them."""
        paths = [path.resolve() for path in paths]
        closed = {folder for path in paths for folder in path.parents if not folder.stat().st_mode & 1}
        self.disk(COVERS, "1m")
        for number, folder in enumerate(sorted(closed, reverse=True)):
            cover = COVERS / str(number)
            for name in {path.relative_to(folder).parts[0] for path in paths if folder in path.parents}:
                self.seen(cover / name).mkdir(parents=True)
                self._do("mount", "--rbind", folder / name, cover / name)
            self._do("mount", "--rbind", cover, folder)

    def _enter(self, folder):
        return ("nsenter", f"--target={self.pid}", "--mount", "env", f"--chdir={folder}")

    def _do(self, *command):
        subprocess.run([*self._enter("/"), *map(str, command)], check=True)


@contextmanager
def own_mounts():
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "setpriv"))):
        pytest.skip("needs root and util-linux")
    # It ends with its standard input, and so with this process.
    holder = ["unshare", "--mount", "sh", "-c", "echo; read _"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield Mounts(process.pid)
