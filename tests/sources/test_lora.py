"""TensorRT-LLM#1668, #1477, llama.cpp#11554, Olive#2277: alpha and rsLoRA ignored, whole modules lost."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import gate, miniatures, oracles
from support.steps import mean_kl
from support.workspace import SHORT_EVAL

Q = "base_model.model.model.layers.0.self_attn.q_proj"
IDS = list(range(0, 1000, 7))


@pytest.fixture
def adapter(tmp_path, llama):
    def save(tensors=(), **changes):
        folder = tmp_path / "adapter"
        folder.mkdir(exist_ok=True)
        config = {"peft_type": "LORA", "base_model_name_or_path": str(llama), "r": 4, "lora_alpha": 8} | changes
        (folder / "adapter_config.json").write_text(json.dumps(config))
        factors = {f"{Q}.lora_A.weight": np.ones((4, 256), "f4"), f"{Q}.lora_B.weight": np.ones((256, 4), "f4")}
        kept = {name: values for name, values in (factors | dict(tensors)).items() if values is not None}
        save_file(kept, folder / "adapter_model.safetensors")
        return folder

    return save


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"alora_invocation_tokens": [1]}, "Activated LoRA"),
        ({"use_something_new": True}, "`use_something_new`"),
        ({"trainable_token_indices": [3]}, "holds no rows for them"),
        ({"r": 8}, "the rank 8"),
        ({"rank_pattern": {"(": 2}}, "not valid"),
        ({"base_model_name_or_path": "/scratch/gone"}, "options.normalize.base"),
        ({"tensors": {f"{Q}.lora_B.weight": None}}, "lacks its other factor"),
        ({"tensors": {f"{Q}.lora_magnitude_vector": np.ones(256, "f4")}}, "lora_magnitude_vector"),
        ({"tensors": {f"{Q}.lora_A.weight": np.full((4, 256), np.nan, "f4")}}, "lora_A.weight holds NaN"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(refused, adapter, changes, phrase):
    refused(adapter(**changes), phrase)


def test_another_base_can_be_named_and_must_fit(normalize, refused, adapter, tmp_path):
    other = miniatures.llama32(seed=1)
    merged = normalize(adapter(base_model_name_or_path=None), base=str(other.save(tmp_path / "other"))).weights
    name = "model.layers.0.self_attn.q_proj.weight"
    assert np.array_equal(merged[name], (other.weights[name].astype("f4") + 8).astype(miniatures.BF16))
    fused = miniatures.phi3().save(tmp_path / "fused")
    refused(adapter(), "q_proj, which the base does not have", base=str(fused))


@pytest.mark.containers
def test_merged_adapters_match_peft(workspace, normalize, tmp_path):
    bases = {"tied": miniatures.llama32(), "phi3": miniatures.phi3(), "bf16": miniatures.llama32()}
    for name in ("tied", "phi3"):
        bases[name].weights = {key: values.astype(np.float32) for key, values in bases[name].weights.items()}
    tied, phi3, bf16 = (model.save(tmp_path / name) for name, model in bases.items())
    patterns = {"rank_pattern": {"v_proj": 2, r"layers\.1\..*q_proj": 12}, "alpha_pattern": {"down_proj": 3}}
    attention = {"target_modules": ["q_proj", "v_proj"]}
    adapters = {
        "patterns": (tied, {"target_modules": "all-linear", "use_rslora": True, "lora_alpha": 16, **patterns}, {}),
        "fused": (phi3, {"target_modules": ["qkv_proj", "gate_up_proj", "lm_head"], "r": 4}, {"pickled": True}),
        "embedding": (tied, {"target_modules": ["embed_tokens", "q_proj"]}, {}),
        "copy": (tied, attention | {"modules_to_save": ["embed_tokens", "norm"]}, {}),
        "kept-tied": (tied, attention | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, {}),
        "grown": (tied, attention | {"modules_to_save": ["embed_tokens", "lm_head"]}, {"new_tokens": ["<new>"]}),
        "tokens": (tied, attention | {"trainable_token_indices": [700, 7, 14]}, {}),
        "two-tables": (
            phi3,
            {"target_modules": ["qkv_proj"], "trainable_token_indices": {"embed_tokens": [7], "lm_head": [9, 3]}},
            {},
        ),
        "new-tokens": (tied, attention | {"trainable_token_indices": [1024, 21]}, {"new_tokens": ["<new>"]}),
        "rounded": (bf16, attention, {}),
    }
    folders = {name: tmp_path / f"adapter-{name}" for name in adapters}
    requests = [{"base": b, "config": c, "folder": folders[name], **more} for name, (b, c, more) in adapters.items()]
    oracles.ask("peft_adapters", adapters=requests, ids=IDS)
    # A pickle needs the image's PyTorch.
    workspace.build(folders["fused"], "hf").ok()
    merged = {name: normalize(folder) for name, folder in folders.items() if name != "fused"}
    results = [merged[name].folder if name in merged else workspace.result("hf") for name in adapters]
    oracles.ask("load_folders", folders=[*results, tied], ids=IDS, output=tmp_path)
    for number, name in enumerate(adapters):
        divergence = mean_kl(np.load(f"{folders[name]}.npy"), np.load(tmp_path / f"logits-{number}.npy"))
        # A sum rounded to bfloat16 is off by up to 2^-9.
        assert divergence < (1e-3 if name == "rounded" else 1e-9), name
    assert mean_kl(np.load(f"{folders['rounded']}.npy"), np.load(tmp_path / f"logits-{len(adapters)}.npy")) > 1e-2
    ties = {name for name in merged if merged[name].json()["tie_word_embeddings"]}
    assert ties == {"patterns", "kept-tied", "tokens", "new-tokens", "rounded"}
    assert merged["grown"].json("tokenizer.json")["added_tokens"][-1]["content"] == "<new>"

    gated = {name: merged[name] for name in ("embedding", "grown", "tokens", "two-tables", "new-tokens", "rounded")}
    jobs = [
        gate.lay_out(
            tmp_path / f"judge-{name}",
            "evaluate.source.judge",
            source=folders[name],
            base=adapters[name][0],
            checkpoint=gated[name].folder,
            reference=reference,
        )
        for name, reference in zip(gated, gate.references(gated.values()), strict=True)
    ]
    assert [gate.verdict(job)["checks"][0]["name"] for job in gate.run_in("reference", jobs)] == ["merged weights"] * 6
    # The rule hands the base to the judge, which a dry run shows.
    planned = workspace.build(folders["grown"], "hf", options=SHORT_EVAL, flags=["-n"]).ok().output
    assert "m/base.json" in planned.partition("rule judge_checkpoint:")[2].partition("output:")[0]
