import os
import subprocess
import sys

import pytest

from support.caches import stored_step
from weightsmith.cli.main import main
from weightsmith.host.images.images import image_folder
from weightsmith.host.images.recipes import recipe
from weightsmith.host.images.tools import tool_prefix
from weightsmith.host.store import store
from weightsmith.host.store.access import ADMITTED_VARIABLE, job_in_cache

RUN = "from weightsmith.host.store.access import run_in_cache\nwith run_in_cache(): print('in')"


@pytest.mark.parametrize(("flags", "kept"), [([], "abc"), (["--max-size=2.5kB"], "ab"), (["--max-age=2d"], "a")])
def test_gc_keeps_the_steps_last_used_and_removes_leftovers(own_cache, flags, kept):
    blobs = {name: stored_step(name, 1000, days) for name, days in (("a", 0), ("b", 3), ("c", 9))}
    (own_cache / "tmp/half-done").mkdir(parents=True)
    assert main(["cache", "gc", *flags]) == 0
    assert "".join(name for name, blob in blobs.items() if blob.exists()) == kept
    assert "".join(sorted(path.stem for path in store.all_records())) == kept
    assert not (own_cache / "tmp/half-done").exists()


def test_a_newest_step_that_is_too_large_leaves_room_for_the_others(own_cache):
    large, small = stored_step("a", 5000), stored_step("b", 1000, 3)
    assert main(["cache", "gc", "--max-size=2kB"]) == 0
    assert (large.exists(), small.exists()) == (False, True)


def test_gc_takes_a_download_from_a_url_only_when_told_to(own_cache, capsys):
    blob = stored_step("a", 1000, 9, step="sources.fetch", params={"files": {"file": {}}})
    assert main(["cache", "gc", "--max-size=0", "--max-age=1d"]) == 0
    assert blob.exists()
    assert "1.0 kB of downloads that may not be had again" in capsys.readouterr().out
    assert main(["cache", "gc", "--max-size=0", "--any-download"]) == 0
    assert not blob.exists()


def test_obsolete_images_and_tools_go_without_being_asked_for(own_cache):
    kept = [image_folder(recipe("convert")), tool_prefix("apptainer"), own_cache / "images/vendor-0123"]
    obsolete = [own_cache / "images/convert-0123", own_cache / "tools/apptainer-0123"]
    for folder in (*kept, *obsolete):
        folder.mkdir(parents=True)
    assert main(["cache", "gc"]) == 0
    assert [folder for folder in (*kept, *obsolete) if folder.exists()] == kept


def test_a_blob_that_a_result_links_to_is_not_counted_as_freed(own_cache, tmp_path, capsys):
    os.link(stored_step("a", 3_000_000), tmp_path / "result")
    stored_step("b", 1_000_000)
    assert main(["cache", "gc", "--max-size=0"]) == 0
    freed, linked = capsys.readouterr().out.splitlines()
    assert freed == "freed 1.0 MB"
    assert linked.startswith("3.0 MB more will be free")


def test_new_runs_queue_behind_gc_so_that_it_starts_on_a_busy_cache(own_cache, monkeypatch):
    def start(*arguments):
        return subprocess.Popen(
            [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    monkeypatch.delenv(ADMITTED_VARIABLE, raising=False)
    blob = stored_step("a", 10)
    with job_in_cache():
        collector = start("-c", "from weightsmith.cli.main import main; main(['cache', 'gc', '--max-size=0'])")
        assert "Waiting for the runs" in collector.stdout.readline()
        latecomer = start("-c", RUN)
        assert "Waiting for `weightsmith cache`" in latecomer.stdout.readline()
        # A job of a run that is already in must go on, or nothing would ever end.
        with job_in_cache():
            assert blob.exists()
    assert latecomer.communicate()[0] == "in\n"
    assert not blob.exists()
    assert "freed" in collector.communicate()[0]


def test_verify_removes_only_what_is_damaged(own_cache, capsys):
    good, bad = stored_step("a", 10), stored_step("b", 10)
    bad.chmod(0o644)
    bad.write_bytes(b"x" * 10)
    assert main(["cache", "verify"]) == 1
    assert str(bad) in capsys.readouterr().out
    assert (good.exists(), bad.exists()) == (True, False)
    assert main(["cache", "verify"]) == main(["cache", "info"]) == 0
    assert "2 steps in 1 blobs" in capsys.readouterr().out
