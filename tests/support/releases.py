"""Unpacks what a release has stored. tests/releases/freeze.py says what that is."""

import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

from safetensors.numpy import save_file

from support import miniatures
from support.hub import Hub

ARCHIVES = Path(__file__).parents[1] / "releases"


def unpack(version, folder):
    with tarfile.open(ARCHIVES / f"{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    save_file(miniatures.llama32().weights, folder / "source/model.safetensors", {"format": "pt"})
    return folder


@contextmanager
def hub_of(release):
    """Serves the release's source at the commit that its records name."""
    (pinned,) = json.loads((release / "weightsmith.lock.json").read_text())["sources"].values()
    with Hub(release / "source") as hub:
        hub.commits[pinned["commit"]] = hub.commits[hub.main]
        yield hub
