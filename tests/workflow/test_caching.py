import os
import shutil

import pytest

from support import miniatures
from support.workspace import comment_every_file, digests, edit, sha256

pytestmark = pytest.mark.containers

BOTH = ["gguf-f16 convert", "normalize"]


def flip_last_bits(path):
    """Keeps the size and the modification time, as a careless tool or a failing disk would."""
    status = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as handle:
        handle.seek(-2, os.SEEK_END)
        low = handle.read(1)[0]
        handle.seek(-2, os.SEEK_END)
        handle.write(bytes([low ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_second_folder_and_a_renamed_source_run_no_step(workspace, llama):
    assert workspace.build(llama, "gguf-f16").ok().ran == BOTH
    second = workspace.elsewhere()
    assert "steps: 0 ran, 2 cached" in second.build(llama, "gguf-f16").ok().output
    renamed = shutil.copytree(llama, llama.with_name("other, name: é $x \udcff"))
    assert "steps: 0 ran, 2 cached" in second.build(renamed, "gguf-f16").ok().output
    assert digests(second.result("gguf-f16")) == digests(workspace.result("gguf-f16"))


def test_a_same_size_edit_to_a_weight_file_rebuilds(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    before = sha256(workspace.gguf("f16"))
    flip_last_bits(llama / "model.safetensors")
    assert workspace.build(llama, "gguf-f16").ok().ran == BOTH
    assert sha256(workspace.gguf("f16")) != before


def test_a_damaged_blob_is_noticed_and_rebuilt(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    good = sha256(workspace.gguf("f16"))
    flip_last_bits(workspace.cache / "store/blobs" / good[:2] / good)
    second = workspace.elsewhere()
    assert second.build(llama, "gguf-f16").ok().ran == ["gguf-f16 convert"]
    assert sha256(second.gguf("f16")) == good
    # The first result was a link to the damaged blob.
    assert workspace.build(llama, "gguf-f16").ok().ran == []
    assert sha256(workspace.gguf("f16")) == good


def test_a_removed_result_comes_back(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    before = digests(workspace.result("gguf-f16"))
    workspace.gguf("f16").unlink()
    assert workspace.build(llama, "gguf-f16").ok().ran == []
    assert digests(workspace.result("gguf-f16")) == before


def test_a_step_that_reruns_to_the_same_bytes_leaves_the_rest_cached(workspace, llama, tmp_path):
    workspace.build(llama, "gguf-f16").ok()
    sharded = miniatures.llama32().save(tmp_path / "sharded", shards=3)
    run = workspace.build(sharded, "gguf-f16").ok()
    assert run.ran == ["normalize"]
    assert "steps: 1 ran, 1 cached" in run.output


def test_forced_jobs_bypass_the_store(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    assert workspace.build(llama, "gguf-f16", flags=["-R", "normalize"]).ok().ran == ["normalize"]


def test_comments_and_other_architectures_rerun_no_step_and_a_change_of_behaviour_reruns_its_own(workspace, llama):
    def build():
        return workspace.build(llama, "hf", "gguf-q4_0", "mlc-q0f16").ok()

    workspace = workspace.with_own_code()
    build()
    comment_every_file(workspace.project)
    family = workspace.code("model/families/qwen3.py").read_text()
    workspace.code("model/families/novel.py").write_text(family.replace("qwen3", "novel"))
    edit(workspace.code("model/foreign.jsonl"), '["afmoe"]', '["afmoe", "novel"]')
    edit(workspace.code("targets/mlc/support.jsonl"), '["qwen3"]', '["qwen3", "novel"]')
    assert build().ran == []
    edit(workspace.code("targets/mlc/shards.py"), "params_shard_", "params_part_")
    assert build().ran == ["mlc-q0f16 convert"]
    assert (workspace.result("mlc-q0f16") / "params_part_0.bin").exists()


def test_a_result_outlives_gc_and_the_next_target_is_built(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    shutil.rmtree(workspace.cache / "store")
    assert workspace.build(llama, "gguf-f16").ok().ran == []
    assert workspace.build(llama, "gguf-q8_0").ok().ran == ["gguf-q8_0 convert", "normalize"]


def test_the_users_files_are_never_linked_or_changed(workspace, llama):
    def state():
        return [(p.name, (s := p.stat()).st_nlink, s.st_ctime_ns, s.st_mode) for p in sorted(llama.iterdir())]

    before = state()
    workspace.build(llama, "hf").ok()
    assert state() == before
