"""What training tools leave behind is read, or refused as what it is, with a remedy that works."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import miniatures
from support.steps import assert_same_weights
from weightsmith.base.errors import UserError

Q = "model.layers.0.self_attn.q_proj"


def add_adapter(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1} | config))
    factors = {"lora_A": np.ones((1, 256), "f4"), "lora_B": np.ones((256, 1), "f4")}
    save_file(
        {f"base_model.model.{Q}.{name}.weight": f for name, f in factors.items()}, folder / "adapter_model.safetensors"
    )
    return folder


def remedies(normalize, source):
    """What the refusal has in backticks."""
    with pytest.raises(UserError) as refusal:
        normalize(source)
    return re.findall(r"`([^`]+)`", str(refusal.value))


def test_a_base_with_an_adapter_beside_it_is_refused_with_both_choices(normalize, llama):
    adapter, flag, weights = remedies(normalize, add_adapter(llama))
    plain = miniatures.llama32().weights
    assert_same_weights(normalize(weights).weights, plain)
    merged = normalize(adapter, base=flag.removeprefix("--base ")).weights[f"{Q}.weight"]
    assert np.array_equal(merged, (plain[f"{Q}.weight"].astype("f4") + 1).astype(miniatures.BF16))


def test_a_trainers_checkpoints_are_listed_with_the_latest_first(normalize, refused, tmp_path):
    for step in (500, 1000):
        miniatures.llama32(seed=step).save(tmp_path / f"run/checkpoint-{step}")
        (tmp_path / f"run/checkpoint-{step}/optimizer.pt").write_text("state")
    refused(tmp_path / "run", "checkpoint-1000, checkpoint-500")
    (latest,) = remedies(normalize, tmp_path / "run")
    assert_same_weights(normalize(latest).weights, miniatures.llama32(seed=1000).weights)


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        (["latest", "global_step9/mp_rank_00_model_states.pt"], "zero_to_fp32.py"),
        (["pytorch_model_fsdp_0/__0_0.distcp", "optimizer.bin"], "accelerate merge-weights"),
        ([f"model_world_size_2_rank_{rank}.pt" for rank in range(2)], "verl.model_merger"),
        (["iter_0000100/mp_rank_00/model_optim_rng.pt"], "Megatron"),
        (["lit_model.pth", "config.json", "tokenizer.json"], "convert_from_litgpt"),
        (["adapters.safetensors", "adapter_config.json"], "mlx_lm.fuse"),
        (["epoch=1.ckpt"], "Lightning"),
    ],
)
def test_another_tools_checkpoint_is_named_with_that_tools_remedy(refused, tmp_path, files, phrase):
    for name in files:
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).write_text("{}")
    refused(tmp_path / "run", phrase)


def test_a_model_that_generates_no_text_is_refused_as_what_it_is(refused, llama, tmp_path):
    refused(miniatures.llama32(architectures=["LlamaForSequenceClassification"]), "a classifier or reward model")
    scorer = miniatures.llama32(model_type="granite", architectures=["GraniteForCausalLM"])
    scorer.weights["score.weight"] = np.ones((1, 256), "f4")
    refused(scorer, "score.weight shows that this is a classifier")
    refused(add_adapter(tmp_path / "adapter", task_type="SEQ_CLS"), "SEQ_CLS", "not a text generator", base=str(llama))


def test_an_adapter_on_a_bitsandbytes_base_is_told_the_flag(normalize, refused, llama, tmp_path):
    packed = miniatures.llama32(quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    adapter = add_adapter(tmp_path / "adapter", base_model_name_or_path=str(packed.save(tmp_path / "llama-bnb-4bit")))
    refused(adapter, "bitsandbytes", f"`--base {llama}`")
    assert "merged into its base" in normalize(adapter, base=str(llama)).notes


@pytest.mark.parametrize("window", [32768, 131072, None])
def test_a_sliding_window_that_hides_nothing_is_no_obstacle(normalize, window):
    sliding = normalize(miniatures.qwen(2, use_sliding_window=True, sliding_window=window, max_window_layers=1))
    assert sliding.json() == normalize(miniatures.qwen(2)).json()
