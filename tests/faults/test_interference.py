"""Other runs, `cache gc`, damage and edits, while a run is under way or between two."""

import pytest

from support import miniatures
from support.soundness import assert_nothing_half_written, stopped_in_a_step
from support.steps import Normalized
from support.workspace import PROGRAMS, finish, sha256

pytestmark = pytest.mark.containers

BOTH = ["gguf-f16 convert", "normalize"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    return sha256(Normalized(miniatures.llama32().save(folder / "llama"), folder).gguf("f16"))


def test_two_runs_at_once_do_each_step_once(workspace, llama, undisturbed):
    users = [workspace, workspace.elsewhere()]
    runs = [finish(process).ok() for process in [user.start_build(llama, "gguf-f16") for user in users]]
    assert sorted(step for run in runs for step in run.ran) == BOTH
    assert {sha256(user.gguf("f16")) for user in users} == {undisturbed}


@pytest.mark.release
def test_eight_runs_at_once_do_each_thing_once_and_damage_is_then_mended(workspace, llama, undisturbed):
    users = [workspace.with_own_images().elsewhere("0"), *(workspace.elsewhere(str(n)) for n in range(1, 8))]
    runs = [finish(process).ok() for process in [user.start_build(llama, "gguf-f16") for user in users]]
    assert sorted(step for run in runs for step in run.ran) == BOTH
    assert sum("image convert: packing" in run.output for run in runs) == 1
    assert {sha256(user.gguf("f16")) for user in users} == {undisturbed}

    (image,) = workspace.cache.glob("images/convert-*/image.sif")
    whole, user = sha256(image), users[0].with_sif_files()
    with image.open("r+b") as handle:
        handle.truncate(1 << 20)
    for record in workspace.cache.glob("store/steps/*.json"):
        record.write_text(record.read_text()[:100])
    manifests = user.folder / ".snakemake/weightsmith/models/m"
    (manifests / "checkpoint.json").write_text('{"format_version": 1}')
    (manifests / "gguf-f16/artifact.json").write_text("")
    assert user.build(llama, "gguf-f16").ok().ran == BOTH
    assert (sha256(image), sha256(user.gguf("f16"))) == (whole, undisturbed)

    (workspace.cache / "store/blobs" / undisturbed[:2] / undisturbed).unlink()
    assert workspace.build(llama, "gguf-f16").ok().ran == ["gguf-f16 convert"]
    assert sha256(workspace.gguf("f16")) == undisturbed


def test_gc_waits_for_a_build_and_leaves_its_result_whole(workspace, llama, undisturbed):
    build = workspace.with_own_images("convert").start_build(llama, "gguf-f16")
    with stopped_in_a_step(build, workspace.cache):
        collectors = [
            workspace.start(PROGRAMS / "weightsmith", "cache", "gc", f) for f in ("--max-size=0", "--max-age=0s")
        ]
        assert all("Waiting for the runs" in collector.stdout.readline() for collector in collectors)
    assert finish(build).ok().ran == BOTH
    assert all("freed" in finish(collector).ok().output for collector in collectors)
    assert not list(workspace.cache.glob("store/blobs/*/*"))
    assert sha256(workspace.gguf("f16")) == undisturbed
    assert_nothing_half_written(workspace.folder, workspace.cache)


@pytest.mark.parametrize("undone", [False, True])
def test_a_source_that_changes_while_it_is_read_gives_nothing(workspace, llama, undisturbed, undone):
    weights = llama / "model.safetensors"
    original = weights.read_bytes()
    build = workspace.start_build(llama, "gguf-f16")
    with stopped_in_a_step(build, workspace.cache):
        weights.write_bytes(original[:-2] + bytes(2))
        if undone:
            weights.write_bytes(original)
    finish(build).refused(f"{weights} changed during the run, so nothing was kept. Run again.")
    assert not list(workspace.cache.glob("store/steps/*"))
    weights.write_bytes(original)
    workspace.build(llama, "gguf-f16").ok()
    assert sha256(workspace.gguf("f16")) == undisturbed


def test_a_converter_that_reads_the_sources_own_file_notices_an_edit_too(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    weights, stored = llama / "model.safetensors", set(workspace.cache.glob("store/steps/*"))
    build = workspace.start_build(llama, "gguf-q8_0")
    with stopped_in_a_step(build, workspace.cache):
        weights.write_bytes(weights.read_bytes()[:-2] + bytes(2))
    finish(build).refused("gguf-q8_0 convert", f"{weights} changed during the run, so nothing was kept. Run again.")
    assert set(workspace.cache.glob("store/steps/*")) == stored
