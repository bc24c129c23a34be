"""The store of Weightsmith 0.1.0, which keyed a download by its code, still serves."""

import shutil
from dataclasses import replace

import pytest

from support.hub import REPOSITORY
from support.releases import unpack
from support.workspace import NO_EVAL, digests, edit
from weightsmith.release.results.record import read_record


@pytest.mark.containers
def test_after_a_change_of_code_a_hub_model_is_rebuilt_offline_from_its_store(workspace, tmp_path):
    release = unpack("0.1.0", tmp_path / "release")
    shutil.copytree(release / "steps", workspace.cache / "store/steps")
    for name, digest in digests(release / "source").items():
        (workspace.cache / "store/blobs" / digest[:2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(release / "source" / name, workspace.cache / "store/blobs" / digest[:2] / digest)
    shutil.copy(release / "weightsmith.lock.json", workspace.folder)
    user = workspace.with_own_code().with_environment(HF_HUB_CACHE=workspace.folder / "empty")
    edit(user.code("errors.py"), "\n\nclass UserError", "\nUNUSED = 1\n\n\nclass UserError")
    offline = replace(user, prefix=("unshare", "--net", "--map-root-user"))
    run = offline.build(REPOSITORY, "mlc-q4f16_1", options=NO_EVAL).ok()
    assert run.ran == ["mlc-q4f16_1 convert", "normalize"]
    assert (
        digests(user.result("mlc-q4f16_1")).items() >= read_record(release / "results/native/mlc-q4f16_1").files.items()
    )
    assert (user.folder / "weightsmith.lock.json").read_bytes() == (release / "weightsmith.lock.json").read_bytes()
