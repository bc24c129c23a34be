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


def test_only_other_content_or_force_runs_a_step_again(workspace, llama, normalize, tmp_path):
    def state():
        return [(p.name, (s := p.stat()).st_nlink, s.st_ctime_ns, s.st_mode) for p in sorted(llama.iterdir())]

    untouched = state()
    assert workspace.build(llama, "gguf-f16", "hf").ok().ran == ["gguf-f16 convert", "hf convert", "normalize"]
    assert state() == untouched, "the user's files are never linked or changed"
    assert digests(workspace.result("hf")).items() >= digests(normalize(llama).folder).items()

    second = workspace.elsewhere()
    renamed = shutil.copytree(llama, llama.with_name("other, name: é $x \udcff"))
    assert "steps: 0 ran, 2 cached" in second.build(renamed, "gguf-f16").ok().output
    assert digests(second.result("gguf-f16")) == digests(workspace.result("gguf-f16"))

    # It is read to the same bytes, which leaves the rest cached.
    run = second.build(miniatures.llama32().save(tmp_path / "sharded", shards=3), "gguf-f16").ok()
    assert run.ran == ["normalize"] and "steps: 1 ran, 1 cached" in run.output
    assert second.build(tmp_path / "sharded", "gguf-q8_0").ok().ran == ["gguf-q8_0 convert"]
    assert sha256(second.gguf("q8_0")) == sha256(normalize(llama).gguf("q8_0"))

    assert workspace.build(llama, "hf", flags=["-R", "normalize"]).ok().ran == ["normalize"]

    flip_last_bits(llama / "model.safetensors")
    assert workspace.build(llama, "gguf-f16").ok().ran == BOTH
    assert sha256(workspace.gguf("f16")) != sha256(second.gguf("f16"))


def test_what_is_damaged_or_removed_comes_back_and_a_result_outlives_gc(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    good = sha256(workspace.gguf("f16"))
    others = [blob for blob in workspace.cache.glob("store/blobs/*/*") if blob.name != good]
    assert sum(blob.stat().st_size for blob in others) < (llama / "model.safetensors").stat().st_size / 10
    flip_last_bits(workspace.cache / "store/blobs" / good[:2] / good)
    second = workspace.elsewhere()
    assert second.build(llama, "gguf-f16").ok().ran == ["gguf-f16 convert"]
    assert sha256(second.gguf("f16")) == good
    # The first result was a link to the damaged blob.
    assert workspace.build(llama, "gguf-f16").ok().ran == []
    assert sha256(workspace.gguf("f16")) == good

    before = digests(workspace.result("gguf-f16"))
    workspace.gguf("f16").unlink()
    assert workspace.build(llama, "gguf-f16").ok().ran == []
    assert digests(workspace.result("gguf-f16")) == before

    shutil.rmtree(workspace.cache / "store")
    assert workspace.build(llama, "gguf-f16").ok().ran == []
    assert workspace.build(llama, "gguf-q8_0").ok().ran == ["gguf-q8_0 convert", "normalize"]


def test_a_folder_whose_steps_were_dropped_makes_only_those_that_a_new_result_needs(workspace, llama):
    (workspace.cache / "limit.txt").write_text("0")
    # ONNX's weights are copied to the result, so dropping them frees their bytes.
    run = workspace.build(llama, "onnx-fp16").ok()
    assert "cache: dropped 2 steps" in run.output
    before = digests(workspace.result("onnx-fp16"))
    assert "Nothing to be done" in workspace.build(llama, "onnx-fp16").ok().output

    run = workspace.build(llama, "onnx-fp16", "gguf-f16").ok()
    assert run.ran == BOTH
    assert "results/m/onnx-fp16" in run.output, "the summary still lists it"
    assert digests(workspace.result("onnx-fp16")) == before


@pytest.mark.release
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
