"""Folders that mlx-lm and mlx-vlm have really written give the model that they were made from."""

import numpy as np
import pytest

from support import mlx, oracles
from support.route import Route
from support.steps import Normalized, mean_kl

pytestmark = [pytest.mark.containers, pytest.mark.release]

SEEING = ("qwen3_5", "qwen3_5_moe", "qwen3_vl", "gemma3", "gemma4", "ministral3")
QUANTISED = ("qwen3_5_moe", "deepseek_v3")
FOUR_BITS = {"quantize": True, "q_bits": 4, "q_group_size": 32}
GATED = (("qwen3_5", "lm"), ("qwen3_5_moe", "4-bit"), ("qwen3_5", "vlm"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mlx")
    sources = mlx.save_originals(root, *mlx.NAMES)
    # mlx-lm takes gpt-oss only in MXFP4.
    conversions = [("mlx-lm", sources[n], root / n / "lm", {"dequantize": n == "gpt_oss"}) for n in mlx.NAMES]
    conversions += [("mlx-vlm", sources[name], root / name / "vlm", {}) for name in SEEING]
    for name in QUANTISED:
        conversions.append(("mlx-lm", sources[name], root / name / "4-bit", FOUR_BITS))
        conversions.append(("mlx", root / name / "4-bit", root / name / "decoded", {}))
    oracles.ask("saved_by_mlx", oracles.QUANTIZERS, oracles.MLX_VLM, conversions=conversions)
    return root


@pytest.fixture(scope="module")
def divergences(root):
    pairs = {
        name: (root / name / "source", Normalized(root / name / "lm", root / name / "n").folder) for name in mlx.NAMES
    }
    folders = [folder for pair in pairs.values() for folder in pair]
    assert oracles.ask("foreign_logits", folders=folders, ids=list(range(5, 69))) == []
    return {name: mean_kl(*(np.load(f"{folder}.npy") for folder in pair)) for name, pair in pairs.items()}


def assert_close(found, wanted):
    assert sorted(found) == sorted(wanted)
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=3e-7, strict=True, err_msg=name)


@pytest.mark.parametrize("name", mlx.NAMES)
def test_what_mlx_lm_saves_has_the_originals_logits_in_transformers(divergences, name):
    assert divergences[name] < 1e-8


@pytest.mark.parametrize("name", SEEING)
def test_what_mlx_vlm_saves_has_the_originals_tensors(root, normalize, name):
    original = {
        each: values for each, values in normalize(root / name / "source").weights.items() if "mtp." not in each
    }
    if name == "gemma3":
        # mlx-vlm stores its tied head too.
        original["language_model.lm_head.weight"] = original["language_model.model.embed_tokens.weight"]
    assert_close(normalize(root / name / "vlm").weights, original)


@pytest.mark.parametrize("name", QUANTISED)
def test_stacked_matrices_are_dequantised_as_mlx_does_it(root, normalize, name):
    assert_close(normalize(root / name / "4-bit").weights, normalize(root / name / "decoded").weights)


def test_the_gate_passes_them_as_gguf(root, tmp_path):
    sources = {f"{name}-{saved}": root / name / saved for name, saved in GATED}
    route = Route(tmp_path, sources, [(name, "gguf-q8_0") for name in sources])
    for name in sources:
        assert "once MLX's layout is undone" in route.checks(name, "hf", "passed")["tensors"]
        assert {"logits", "tensors"} <= route.checks(name, "gguf-q8_0", "passed").keys()
    assert "image embeddings" in route.checks("qwen3_5-vlm", "gguf-q8_0", "passed")
