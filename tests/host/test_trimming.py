"""What the cache drops by itself, and what it never does."""

import errno
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from huggingface_hub import constants

from support.caches import in_cache, planted_folder, stored_names, stored_step
from support.hub import REPOSITORY, Hub, git_id
from support.mounts import own_mounts
from support.releases import RELEASES, hub_of, unpack
from support.workspace import digests
from weightsmith.base.disk import LackOfSpace, require_space
from weightsmith.cli.main import main
from weightsmith.host.disk_faults import with_room
from weightsmith.host.files import mutex
from weightsmith.host.images.images import image_folder
from weightsmith.host.images.recipes import recipe
from weightsmith.host.store import store, trimming
from weightsmith.host.store.access import run_in_cache
from weightsmith.host.store.inventory import take_inventory
from weightsmith.host.store.limit import MOST_BY_DEFAULT, limit_for, set_limit
from weightsmith.host.store.promises import promise
from weightsmith.host.store.trimming import counted_bytes, keep_within_limit

pytestmark = pytest.mark.usefixtures("own_cache")

ANOTHER_RUN = """
import sys
from weightsmith.host.images.packages import packages_folder
from weightsmith.host.store import store
from weightsmith.host.store.access import run_in_cache
with run_in_cache():
    print(store.has_blob(sys.argv[1]), packages_folder(), flush=True)
    input()
"""


def trim(limit):
    set_limit(limit)
    return keep_within_limit(drops_packages=True)


@contextmanager
def asking(hub):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        patch.setenv("no_proxy", "127.0.0.1")
        yield hub


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "repository").mkdir()
    (tmp_path / "repository/file").write_bytes(b"d" * 1000)
    with Hub(tmp_path / "repository") as running, asking(running):
        yield running


def hub_download(hub):
    files = {"file": {"size": 1000, "git_sha1": git_id(b"d" * 1000)}}
    params = {"repository": REPOSITORY, "commit": hub.main, "folder": "", "files": files}
    return stored_step("d", 1000, 30, step="sources.fetch", params=params)


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        # Each is its bytes, days unused and seconds.
        ([(1000, 1, 5), (1000, 9, 5), (1000, 3, 5)], "ac"),
        ([(1000, 1, 5), (1000, 2, 900), (1000, 3, 900)], "bc"),
        ([(1000, 0.01, 5), (1000, 300, 900), (1000, 0.01, 9)], "ac"),
        ([(2000, 1, 5), (500, 2, 5), (500, 2, 5)], "bc"),
        ([(1000, 1, 5), (500, 9, 5), (500, 3, 5)], "abc"),
    ],
    ids=["oldest", "cheapest", "costly but long unused", "largest", "within the limit"],
)
def test_what_is_worth_least_for_its_bytes_goes(steps, kept):
    blobs = {n: stored_step(n, size, days, seconds=s) for n, (size, days, s) in zip("abc", steps, strict=True)}
    line = trim("2kB")
    assert stored_names() == "".join(name for name, blob in blobs.items() if blob.exists()) == kept
    assert bool(line) == (kept != "abc")


def test_only_bytes_that_dropping_frees_count(tmp_path):
    os.link(stored_step("a", 9000, 99), tmp_path / "result")
    shared = [stored_step(name, 3000, 9, content="x") for name in "bc"]
    stored_step("d", 1000, 1)
    assert counted_bytes(take_inventory()) == 4000
    assert trim("2kB") == "cache: dropped 2 steps (3.0 kB) to stay within its limit of 2.0 kB."
    assert (stored_names(), shared[0].exists()) == ("ad", False)


def test_a_checkpoints_list_is_whole_without_the_file_that_it_stands_for():
    listing = stored_step("a", 10, seconds=900).name
    record = {"outputs": {"weights": "0" * 64}, "unwritten": ["weights"], "stand_ins": {"list": listing}}
    store.record_path("a").write_text(json.dumps(record))
    stored_step("b", 1000)
    trim("500B")
    assert stored_names() == "a"


def test_old_images_and_leftovers_count_but_current_and_vendors_images_do_not(own_cache):
    kept = [image_folder(recipe("convert")), own_cache / "images/vendor-0123"]
    going = [own_cache / name for name in ("images/convert-0123", "tmp/.tmp-killed", "tmp/0123", "downloads/4567")]
    for folder in (*kept, *going):
        planted_folder(folder, 1000, 2)
    assert trim("0") == "cache: dropped 3 leftovers and 1 old image (4.0 kB) to stay within its limit of 0.0 kB."
    assert sorted(own_cache.glob("*/*/root")) == sorted(folder / "root" for folder in kept)


def test_nothing_goes_from_a_part_that_is_a_link_to_another_cache(own_cache, tmp_path):
    with in_cache(tmp_path / "other"):
        blob = stored_step("a", 1000, 9)
    folders = [planted_folder(tmp_path / "other" / name, 1000, 9) for name in ("images/convert-0", "packages/conda")]
    own_cache.mkdir()
    for part in ("store", "images", "packages"):
        (own_cache / part).symlink_to(tmp_path / "other" / part)
    assert trim("0") == ""
    assert all(path.exists() for path in (blob, *folders))


def test_a_download_goes_once_the_hub_has_shown_that_anyone_can_have_it(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    blob = hub_download(hub)
    assert trim("2kB") == ""
    assert not hub.requests
    assert "1 download" in trim("0")
    assert not blob.exists()
    assert [headers.get("Authorization") for _, headers in hub.requests] == [None]


@pytest.mark.parametrize("fate", ["gated", "deleted", "rewritten", "changed", "busy", "offline", "from a URL"])
def test_a_download_that_may_not_be_had_again_stays_and_costs_no_other_step(hub, monkeypatch, fate):
    blob = hub_download(hub)
    stored_step("e", 1000)
    if fate == "gated":
        monkeypatch.setenv("HF_TOKEN", "hf_mine")
        hub.token = "hf_mine"
    elif fate == "deleted":
        hub.repository = "acme/other"
    elif fate == "rewritten":
        hub.commits.clear()
    elif fate == "changed":
        hub.commits[hub.main] = {"file": b"other"}
    elif fate == "busy":
        hub.quota_seconds = [300]
    elif fate == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        stored_step("d", 1000, 30, step="sources.fetch", params={"files": {"file": {"sha256": blob.name}}})
    assert trim("1500B") == ""
    assert (stored_names(), blob.exists()) == ("de", True)
    is_lasting = fate not in ("busy", "offline")
    assert counted_bytes(take_inventory()) == (1000 if is_lasting else 2000)


@pytest.mark.parametrize("version", RELEASES)
def test_an_earlier_releases_store_is_trimmed_by_the_same_rules(version, own_cache, tmp_path):
    release = unpack(version, tmp_path / version)
    shutil.copytree(release / "steps", own_cache / "store/steps")
    for name, digest in digests(release / "source").items():
        store.blob_path(digest).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(release / "source" / name, store.blob_path(digest))
    blobs = set(store.all_blobs())
    with hub_of(release) as hub, asking(hub):
        hub.quota_seconds = [300] * len(blobs)
        trim("0")
        assert set(store.all_blobs()) == blobs
        hub.quota_seconds = []
        assert "download" in trim("0")
    assert not list(store.all_blobs())


def test_what_another_run_has_found_stays_until_that_is_killed(own_cache):
    found, _ = stored_step("a", 1000, 9), stored_step("b", 1000)
    packages = [planted_folder(own_cache / "packages" / name, 1000) for name in ("conda", "wheels", "compiled")]
    command = [sys.executable, "-c", ANOTHER_RUN, found.name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        assert other.stdout.readline().startswith("True")
        scratch = planted_folder(own_cache / "tmp/.tmp-in-use", 1000)
        trim("0")
        assert stored_names() == "a"
        assert all(path.exists() for path in (found, scratch, *packages))
        other.kill()
    assert "the packages that the images were built from" in trim("0")
    assert [path for path in (found, scratch, *packages) if path.exists()] == [packages[-1]]
    assert not list(own_cache.glob("promises/*"))


def test_what_is_promised_or_stored_while_the_choice_is_made_stays(monkeypatch):
    promised, shared, _ = (stored_step(name, 1000, 9) for name in "abc")
    usual = trimming.no_new_promises

    def meanwhile():
        promise(promised.name)
        stored_step("d", 1000, content="b")
        return usual()

    monkeypatch.setattr(trimming, "no_new_promises", meanwhile)
    with run_in_cache():
        trim("0")
    assert sorted(store.all_blobs()) == sorted([promised, shared])


def test_nothing_goes_while_an_earlier_release_or_a_reader_holds_the_whole_cache(own_cache):
    stored_step("a", 1000, 9)
    packages = planted_folder(own_cache / "packages/conda", 1000)
    with mutex(own_cache / "in-use.lock", shared=True):
        assert trim("0") == ""
    assert (stored_names(), packages.exists()) == ("a", True)


def test_a_run_that_cannot_list_its_promises_holds_the_whole_cache(own_cache):
    stored_step("a", 1000, 9)
    (own_cache / "promises").touch()
    with run_in_cache():
        assert trim("0") == ""
    assert "1 step" in trim("0")


def test_a_kill_at_any_point_leaves_whole_steps_and_images_and_the_next_run_finishes(tmp_path, monkeypatch):
    for fatal in count():
        with in_cache(cache := tmp_path / str(fatal)):
            for name, content in ("ax", "bx", "cy"):
                stored_step(name, 1000, 2, content=content)
            image = planted_folder(cache / "images/convert-0123", 1000, 2)
            (image / "root/other").touch()
            set_limit("0")
            with monkeypatch.context() as patch:
                patch.setattr(os, "unlink", dying_at(fatal, os.unlink))
                try:
                    keep_within_limit(drops_packages=True)
                    break
                except SystemExit:
                    pass
            for record in store.all_records():
                assert store.blob_path(json.loads(record.read_text())["outputs"]["file"]).exists()
            assert not image.exists() or len(list(image.glob("root/*"))) == 2
            trim("0")
            assert not [path for path in (*store.all_blobs(), *cache.glob("images/*/*/*")) if path.stat().st_size]
    assert fatal >= 7


def dying_at(fatal, unlink):
    calls = count()

    def call(*arguments, **options):
        if next(calls) >= fatal:
            raise SystemExit
        unlink(*arguments, **options)

    return call


def test_the_limit_is_set_shown_and_refused(own_cache, capsys):
    def said(*words):
        status = main(["cache", *words])
        return status, "".join(capsys.readouterr())

    assert "the default for this disk. 0.0 kB count against it" in said()[1]
    stored_step("a", 1000, 9), stored_step("b", 1000)
    assert "limit: none" in said("limit", "none")[1]
    assert "cache: dropped 1 step" in said("limit", "1.5kB")[1]
    assert "limit: 1.5 kB. 1.0 kB count against it." in said("info")[1]
    assert said("limit", "plenty")[0] == 1
    assert "limit: 1.5 kB" in said("limit")[1]
    assert "the default" in said("limit", "auto")[1]
    assert limit_for(10**15) == MOST_BY_DEFAULT


@pytest.fixture
def small_disk(tmp_path):
    """A cache on a disk of 10 MB, of which two steps take 8."""
    with own_mounts() as mounts:
        mounts.disk(tmp_path / "disk", "10000000")
        with in_cache(disk := mounts.seen(tmp_path / "disk")):
            stored_step("a", 4_000_000, 9), stored_step("b", 4_000_000)
            yield disk


def test_the_default_limit_follows_the_disk(small_disk):
    assert limit_for(8_000_000) == pytest.approx(2_500_000, rel=0.01)


@pytest.mark.parametrize(("needed", "kept"), [(1_000_000, "ab"), (4_000_000, "b"), (9_000_000, "")])
def test_a_job_that_says_what_it_needs_gets_that(small_disk, needed, kept):
    lines = []
    with_room(lambda: require_space(small_disk, needed), lines.append)
    assert (stored_names(), len(lines)) == (kept, int(kept != "ab"))


def test_nothing_goes_for_a_need_that_cannot_be_met_or_is_on_another_disk(small_disk, tmp_path):
    for folder, needed in ((small_disk, 20_000_000), (tmp_path, shutil.disk_usage(tmp_path).total)):
        with pytest.raises(LackOfSpace):
            with_room(lambda: require_space(folder, needed), print)  # noqa: B023
    assert stored_names() == "ab"


@pytest.mark.parametrize(("size", "kept", "fits"), [(5_000_000, "b", True), (20_000_000, "", False)])
def test_a_job_that_fills_the_disk_is_tried_again_while_there_is_something_to_drop(small_disk, size, kept, fits):
    def write():
        try:
            Path(small_disk / "output").write_bytes(bytes(size))
        finally:
            (small_disk / "output").unlink()

    if fits:
        with_room(write, print)
    else:
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            with_room(write, print)
    assert stored_names() == kept


def test_a_limit_of_none_keeps_everything_even_on_a_full_disk(small_disk):
    set_limit("none")
    with pytest.raises(LackOfSpace):
        with_room(lambda: require_space(small_disk, 4_000_000), print)
    assert stored_names() == "ab"
