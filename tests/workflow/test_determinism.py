from dataclasses import replace

import pytest

from support import tokenizers
from support.workspace import NO_EVAL, cache_with_images, digests, sha256
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.recipes import image_names

pytestmark = pytest.mark.containers


# Those with PyTorch are laid out by the same code, and would add a minute each.
@pytest.mark.release
@pytest.mark.parametrize("name", sorted({*image_names()} - {"cuda", "edgellm", "reference", "upstream"}))
def test_two_builds_of_an_image_have_one_digest(name, tmp_path, monkeypatch):
    first = sha256(ensure_image(name, threads=2).file)
    monkeypatch.setenv("WEIGHTSMITH_CACHE", str(cache_with_images(tmp_path / "other cache", ["packages", "tools"])))
    second = ensure_image(name, threads=3).file
    assert second.is_relative_to(tmp_path)
    assert sha256(second) == first
    second.unlink()


@pytest.mark.parametrize("weighted", [False, True])
def test_another_thread_count_gives_the_same_results(weighted, workspace, llama, tmp_path):
    targets = ["hf", "gguf-f32", "gguf-f16", "gguf-bf16", "gguf-q8_0", "gguf-q4_k_m"]
    targets, options = [*targets, "onnx-int4", "onnx-portable-int4", "trtllm-int8", "mlc-q4f16_1"], NO_EVAL
    if weighted:
        (tmp_path / "calibration.txt").write_text("\n".join(tokenizers.corpus()))
        targets, options = ["gguf-q4_k_m"], NO_EVAL | {"gguf": {"imatrix": tmp_path / "calibration.txt"}}
    other = replace(workspace.elsewhere(), cache=cache_with_images(tmp_path / "other cache"))
    first = workspace.build(llama, *targets, options=options, flags=["-c1"]).ok()
    second = other.build(llama, *targets, options=options, flags=["-c3"]).ok()
    assert first.ran == second.ran
    for target in targets:
        assert digests(other.result(target)) == digests(workspace.result(target))
