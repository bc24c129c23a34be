"""Unpacks what a release has stored. tests/releases/freeze.py says what that is."""

import json
import re
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from support import miniatures
from support.hub import Hub
from support.workspace import sha256
from weightsmith.host.locations import WORKFLOW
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


def reproduce(release, workspace, records):
    """Returns the run, and the verdict on each record with its remarks."""
    with hub_of(release) as hub:
        user = workspace.with_environment(HF_ENDPOINT=hub.address, no_proxy="127.0.0.1", CUDA_VISIBLE_DEVICES="")
        run = user.weightsmith("reproduce", *records)
        assert hub.downloads("model.safetensors") == [None], "The old release gets today's download."
    return run, re.findall(r"^verdict: (.+)\n((?:  .*\n)*)", run.output, re.MULTILINE)


def restore_weights(folder, workspace):
    """Puts what `reproduce` has rebuilt into a result of the archive, which has no weights."""
    rebuilt = {sha256(path): path for path in workspace.folder.glob("reproduced/*/*/*/*") if path.is_file()}
    for name, digest in read_record(folder).files.items():
        if digest in rebuilt:
            shutil.copyfile(rebuilt[digest], folder / name)


def gguf_as_released(release, workspace, kind, options):
    """Both releases left the sampling settings out of a GGUF, so a source without any gives the file that they gave."""
    source = shutil.copytree(release / "source", workspace.folder / "unsampled", dirs_exist_ok=True)
    settings = json.loads((source / "generation_config.json").read_text())
    (source / "generation_config.json").write_text(json.dumps({k: v for k, v in settings.items() if "token_id" in k}))
    workspace.build(source, f"gguf-{kind}", options={"gguf": options["gguf"], "eval": {"enabled": False}}).ok()
    return workspace.gguf(kind)


def require_history(version):
    found = subprocess.run(["git", "cat-file", "-e", RELEASES[version]], cwd=WORKFLOW, capture_output=True)
    if found.returncode:
        pytest.skip("needs a clone with its whole history")
