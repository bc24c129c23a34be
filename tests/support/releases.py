"""Unpacks what a release has stored. tests/releases/freeze.py says what that is."""

import json
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

from safetensors.numpy import save_file

from support import miniatures
from support.hub import Hub
from weightsmith.release.reproduce.rebuild_config import known_options
from weightsmith.release.results.record import read_record

ARCHIVES = Path(__file__).parents[1] / "releases"
# Each with its commit.
RELEASES = {"0.1.0": "cd97cf2", "0.2.0": "63071df"}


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


def results_of(release):
    return sorted(release.glob("results/*/*"))


def gguf_as_released(release, workspace, kind, options):
    """Both releases left the sampling settings out of a GGUF, so a source without any gives the file that they gave."""
    source = shutil.copytree(release / "source", workspace.folder / "unsampled", dirs_exist_ok=True)
    settings = json.loads((source / "generation_config.json").read_text())
    (source / "generation_config.json").write_text(json.dumps({k: v for k, v in settings.items() if "token_id" in k}))
    workspace.build(source, f"gguf-{kind}", options={"gguf": options["gguf"], "eval": {"enabled": False}}).ok()
    return workspace.gguf(kind)


def restore_ggufs(release, workspace, folders):
    for folder in folders:
        if (record := read_record(folder)).target.startswith("gguf-"):
            made = gguf_as_released(release, workspace, record.target.removeprefix("gguf-"), known_options(record)[0])
            shutil.copyfile(made, folder / next(iter(record.files)))
