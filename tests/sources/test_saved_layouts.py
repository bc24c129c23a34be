"""The names and layouts that training and conversion tools leave in a model of any architecture."""

import numpy as np
import pytest

from support import miniatures
from support.steps import assert_same_weights
from weightsmith.base.errors import UserError

LAYER, IN_MLX = "model.language_model.layers.0", "language_model.model.layers.0"
SEEING = {"model_type": "qwen3_5", "architectures": ["Qwen3_5ForConditionalGeneration"], "vision_config": {"depth": 1}}


def noise(*shape):
    """Eighths, so that adding 1 rounds nothing."""
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(np.float32) / 8


def with_weights(weights, **config):
    model = miniatures.llama32()
    model.config, model.weights = {"text_config": model.config | {"model_type": "qwen3_5_text"}} | config, weights
    return model


def qwen3_5():
    return {
        "model.language_model.embed_tokens.weight": noise(miniatures.llama32().config["vocab_size"], 256),
        "model.language_model.norm.weight": noise(256),
        f"{LAYER}.input_layernorm.weight": noise(256),
        f"{LAYER}.linear_attn.norm.weight": noise(32),
        f"{LAYER}.linear_attn.conv1d.weight": noise(96, 1, 4),
        "model.visual.patch_embed.proj.weight": noise(8, 3, 2, 4, 4),
        "lm_head.weight": noise(8, 256),
    }


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.module.{name}",
        lambda name: f"base_model.model.{name}",
        lambda name: f"pretrained_model.{name}",
        lambda name: f"model.{name}",
        lambda name: name.replace("language_model.", "language_model." * 3).replace("visual", "language_model.visual"),
    ],
    ids=["compiled DDP", "PEFT", "TRL", "Lightning", "Unsloth"],
)
def test_a_vision_models_names_are_mended(normalize, rename):
    saved = {rename(name): values for name, values in qwen3_5().items()}
    assert_same_weights(normalize(with_weights(saved, **SEEING)).weights, qwen3_5())


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model.", "pretrained_model.model."])
def test_a_familys_decoder_is_found_inside_another_model(normalize, prefix):
    model = miniatures.llama32()
    plain = normalize(model).weights
    model.weights = {name.replace("model.", prefix): values for name, values in model.weights.items()}
    model.weights["v_head.summary.weight"] = noise(1, 256)
    assert_same_weights(normalize(model).weights, plain)


@pytest.mark.parametrize("vision_config", [None, {"depth": 1}])
def test_qwen3_5_from_mlx_lm_gets_back_its_norms_and_is_a_text_model(normalize, vision_config):
    """llama.cpp#23758."""
    original = {name.replace("language_model.", ""): w for name, w in qwen3_5().items() if "visual" not in name}
    saved = {f"language_model.{name}": values for name, values in original.items()}
    saved["language_model.model.norm.weight"] = saved["language_model.model.norm.weight"] + 1
    saved[f"{IN_MLX}.input_layernorm.weight"] = saved[f"{IN_MLX}.input_layernorm.weight"] + 1
    saved[f"{IN_MLX}.linear_attn.conv1d.weight"] = saved[f"{IN_MLX}.linear_attn.conv1d.weight"].reshape(96, 4, 1)
    result = normalize(with_weights(saved, **SEEING | {"vision_config": vision_config}))
    assert_same_weights(result.weights, original)
    assert result.json()["architectures"] == ["Qwen3_5ForCausalLM"]
    assert "are as mlx-lm or mlx-vlm saves them" in result.notes


def test_mlxs_names_alone_do_not_move_the_norms(normalize):
    original = {name.replace("language_model.", ""): w for name, w in qwen3_5().items() if "visual" not in name}
    saved = {f"language_model.{name}": values for name, values in original.items()}
    assert_same_weights(normalize(with_weights(saved, **SEEING)).weights, original)


@pytest.mark.parametrize(
    ("up", "phrase"), [({}, "up_proj.weight is missing"), ({"up_proj": noise(4, 8, 32)}, "does not fit the rest")]
)
def test_stacked_experts_that_do_not_add_up_are_refused(refused, up, phrase):
    stacks = {f"{LAYER}.mlp.switch_mlp.{name}.weight": w for name, w in ({"gate_proj": noise(4, 8, 16)} | up).items()}
    model = with_weights(qwen3_5() | stacks, **SEEING)
    model.config["text_config"]["model_type"] = "qwen3_5_moe_text"
    refused(model, phrase)


def test_the_download_is_not_blamed_for_tensors_under_other_names(normalize):
    model = miniatures.llama32()
    model.weights = {name.replace(".mlp.", ".ffn."): values for name, values in model.weights.items()}
    with pytest.raises(UserError, match=r"while the weights have model\.layers\.0\.ffn\..*Rename them") as refusal:
        normalize(model)
    assert "download" not in str(refusal.value).lower()
