"""Full, foreign and read-only disks, and other users."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support import miniatures
from support.caches import in_cache, stored_step
from support.mounts import own_mounts
from support.soundness import assert_nothing_half_written, stopped_in_a_step
from support.steps import Normalized
from support.workspace import SHARED_PARTS, USER_CACHE, finish, sha256
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import WORKFLOW

pytestmark = pytest.mark.containers

BUILD = ("--name=m", "--no-eval", "--to=gguf-f32")
RESULT = "results/m/gguf-f32/m-f32.gguf"
GROUP = 65534


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Of 11 MB, which become 22 in float32."""
    return miniatures.llama32(vocab_size=16384).save(tmp_path_factory.mktemp("source") / "llama")


@pytest.fixture(scope="module")
def undisturbed(source):
    return sha256(Normalized(source, source.with_name("normalized")).gguf("f32"))


@pytest.fixture
def mounts():
    ensure_image("convert", 2).unpacked()
    with own_mounts() as running:
        yield running


def put_store_on_a_disk(workspace, mounts, size):
    mounts.disk(workspace.cache, size)
    for part in SHARED_PARTS:
        (mounts.seen(workspace.cache) / part).symlink_to(USER_CACHE / part)


def said_in_one_line(run, *phrases):
    run.refused()
    assert any(all(phrase in line for phrase in phrases) for line in run.output.splitlines()), run.output


def test_a_store_on_a_small_disk_of_its_own(workspace, mounts, source, undisturbed):
    cache, user = mounts.seen(workspace.cache), mounts.inside(workspace)
    put_store_on_a_disk(workspace, mounts, "20m")
    run = user.weightsmith("build", source, *BUILD)
    said_in_one_line(run, "needs at least 21.5 MB", str(workspace.cache), "WEIGHTSMITH_CACHE")
    assert run.ran == []

    # Somebody else fills the disk once the conversion has begun.
    mounts.resize(workspace.cache, "40m")
    user.weightsmith("build", source, "--name=m", "--no-eval", "--to=hf").ok()
    process = user.start(Path(sys.executable).with_name("weightsmith"), "build", source, *BUILD)
    with stopped_in_a_step(process, cache):
        (cache / "filler").write_bytes(bytes(shutil.disk_usage(cache).free - 3_000_000))
    said_in_one_line(finish(process), f"The disk of {workspace.cache} is full", "WEIGHTSMITH_CACHE")
    assert_nothing_half_written(workspace.folder, cache)

    (cache / "filler").unlink()
    user.weightsmith("build", source, *BUILD).ok()
    assert sha256(workspace.folder / RESULT) == undisturbed
    assert (workspace.folder / RESULT).stat().st_nlink == 1


def test_a_run_that_lacks_space_drops_another_models_steps(workspace, mounts, source, undisturbed):
    cache, user = mounts.seen(workspace.cache), mounts.inside(workspace)
    put_store_on_a_disk(workspace, mounts, "40m")
    with in_cache(cache):
        old, linked = stored_step("a", 15_000_000, 2), stored_step("b", 5_000_000, 9)
        costly = stored_step("c", 100_000, 2, seconds=900)
    os.link(linked, cache / "result")
    run = user.weightsmith("build", source, *BUILD).ok()
    assert "cache: dropped 1 step (15.0 MB) to make room." in run.output
    assert (old.exists(), linked.exists(), costly.exists()) == (False, True, True)
    assert sha256(workspace.folder / RESULT) == undisturbed


def test_a_quantised_source_that_will_outgrow_the_disk_is_refused(workspace, mounts, source, tmp_path):
    quantised = Normalized(source, tmp_path / "normalized").gguf("q8_0")
    put_store_on_a_disk(workspace, mounts, "8m")
    run = mounts.inside(workspace).weightsmith("build", quantised, "--no-eval", "--to=hf")
    said_in_one_line(run, "needs at least 21.5 MB", "WEIGHTSMITH_CACHE")


def test_a_working_folder_on_a_small_disk(workspace, mounts, source, undisturbed):
    folder, user = mounts.seen(workspace.folder), mounts.inside(workspace)
    mounts.disk(workspace.folder, "8m")
    (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free))
    said_in_one_line(user.weightsmith("build", source, *BUILD), str(workspace.folder), "Free some")
    (folder / "filler").unlink()
    said_in_one_line(user.weightsmith("build", source, *BUILD), "needs at least 21.", str(workspace.folder))
    assert_nothing_half_written(folder, workspace.cache)
    mounts.resize(workspace.folder, "30m")
    assert user.weightsmith("build", source, *BUILD).ok().ran == []
    assert sha256(folder / RESULT) == undisturbed


def test_a_read_only_store_serves_what_it_has(workspace, mounts, source, undisturbed):
    workspace.weightsmith("build", source, *BUILD).ok()
    mounts.read_only(workspace.cache)
    reader = mounts.inside(workspace.elsewhere())
    run = reader.weightsmith("build", source, *BUILD[:-1], "--to=gguf-f32,gguf-f16")
    said_in_one_line(run, "can't be written", "WEIGHTSMITH_CACHE")
    assert sha256(reader.folder / RESULT) == undisturbed
    assert_nothing_half_written(reader.folder, workspace.cache)


@pytest.mark.extended
def test_two_ordinary_users_share_a_store(workspace, mounts, source, undisturbed, tmp_path):
    # As the first of them would have left it. They install the tools themselves.
    for part in SHARED_PARTS:
        (workspace.cache / part).unlink()
    image = ensure_image("convert", 2)
    copy = workspace.cache / "images" / image.file.parent.name
    shutil.copytree(image.file.parent, copy, ignore=shutil.ignore_patterns("root", "lock"))
    for folder in (workspace.cache, copy.parent, copy):
        os.chown(folder, -1, GROUP)
        folder.chmod(0o2775)

    def user(uid):
        own = workspace.elsewhere(f"user-{uid}")
        os.chown(own.folder, uid, GROUP)
        become = ("setpriv", f"--reuid={uid}", f"--regid={GROUP}", "--clear-groups")
        return mounts.inside(own, *become).with_environment(HOME=own.folder, XDG_CACHE_HOME=own.folder / ".cache")

    (source / "model.safetensors").chmod(0o644)
    first, second = user(65534), user(1)
    mounts.let_others_reach(Path(sys.executable), Path(sys.prefix), WORKFLOW, source, *tmp_path.iterdir())
    assert first.weightsmith("build", source, *BUILD).ok().ran == ["gguf-f32 convert", "normalize"]
    run = second.weightsmith("build", source, *BUILD[:-1], "--to=gguf-f32,gguf-f16").ok()
    assert run.ran == ["gguf-f16 convert"]
    assert sha256(first.folder / RESULT) == sha256(second.folder / RESULT) == undisturbed
    assert (second.folder / RESULT).stat().st_uid == 1
    second.weightsmith("cache", "gc", "--max-size=0").ok()
    assert not list(workspace.cache.glob("store/blobs/*/*"))
    assert sha256(first.folder / RESULT) == undisturbed
