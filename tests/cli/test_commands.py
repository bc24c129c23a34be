import json
import os
from dataclasses import replace

import pytest

from weightsmith.cli.build import default_name
from weightsmith.cli.main import main
from weightsmith.host.config.addresses import HubAddress
from weightsmith.host.files import save_record
from weightsmith.host.store import store


def stored_step(name, size, days_unused=0):
    path = store.store_folder().parent / "new"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(name.encode() * size)
    digest = store.add_blob(path)
    save_record(store.record_path(name), {"format_version": 1, "key": name, "outputs": {"file": digest}})
    used = store.record_path(name).stat().st_mtime - days_unused * 86400
    os.utime(store.record_path(name), (used, used))
    return store.blob_path(digest)


@pytest.mark.parametrize(("flags", "kept"), [([], "abc"), (["--max-size=2.5kB"], "ab"), (["--max-age=2d"], "a")])
def test_gc_keeps_the_steps_last_used_and_removes_leftovers(own_cache, flags, kept):
    blobs = {name: stored_step(name, 1000, days) for name, days in (("a", 0), ("b", 3), ("c", 9))}
    (own_cache / "tmp/half-done").mkdir(parents=True)
    assert main(["cache", "gc", *flags]) == 0
    assert "".join(name for name, blob in blobs.items() if blob.exists()) == kept
    assert "".join(sorted(path.stem for path in store.all_records())) == kept
    assert not (own_cache / "tmp/half-done").exists()


def test_verify_removes_only_what_is_damaged(own_cache, capsys):
    good, bad = stored_step("a", 10), stored_step("b", 10)
    bad.chmod(0o644)
    bad.write_bytes(b"x" * 10)
    assert main(["cache", "verify"]) == 1
    assert str(bad) in capsys.readouterr().out
    assert (good.exists(), bad.exists()) == (True, False)
    assert main(["cache", "verify"]) == main(["cache", "info"]) == 0
    assert "2 steps in 1 blobs" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["cache", "gc", "--max-size", "lots"], "like 50GB"),
        (["cache", "gc", "--max-age", "3"], "like 30d"),
        (["lock", "convret"], "Did you mean `convert`?"),
        (["build", "acme/tiny", "--to", "gguf-q8"], "Did you mean `gguf-q8_0`?"),
        (["build", "acme/tiny", "--to", "hf", "--name", "../up"], "A name has letters"),
        (["inspect", "./nowhere"], "no such file or folder"),
    ],
)
def test_a_mistake_gets_its_remedy(own_cache, capsys, words, phrase):
    assert main(words) == 1
    assert phrase in capsys.readouterr().err


def test_default_names(tmp_path):
    (tmp_path / "my model (v2)").mkdir()
    assert default_name(tmp_path / "my model (v2)") == "my-model-v2"
    assert default_name(tmp_path / "tiny-f16.gguf") == "tiny-f16"
    assert default_name(HubAddress("acme/Tiny-1.5B", "v2")) == "Tiny-1.5B"


def test_what_follows_two_hyphens_goes_to_snakemake(workspace, llama):
    options = "models={x: {options: {eval: {enabled: false}}}}"
    run = workspace.weightsmith("build", llama, "--to=hf,gguf-f16", "--name=x", "--", "-n", "--config", options).ok()
    assert "convert_gguf" in run.output
    assert "compute_reference" not in run.output
    assert not (workspace.folder / "results").exists()


@pytest.mark.containers
def test_doctor_names_the_mode_that_works(workspace):
    assert "containers: work, in the mode" in workspace.weightsmith("doctor").ok().output


@pytest.mark.containers
def test_lock_renews_a_lock_without_addresses(workspace):
    workspace = workspace.with_own_code()
    (lock,) = workspace.project.glob("envs/fetch.linux-64.lock.json")
    lock.unlink()
    replace(workspace, folder=workspace.project).weightsmith("lock", "fetch").ok()
    assert "://" not in lock.read_text()
    assert "huggingface-hub" in [wheel["name"] for wheel in json.loads(lock.read_text())["wheels"]]
