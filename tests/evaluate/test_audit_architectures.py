"""Audits of files that llama.cpp's converter and llama-quantize have made of models outside the families."""

import json

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from support import gate, oracles
from support.ggufs import Editable
from support.recent import save_recent
from support.steps import Normalized

pytestmark = [pytest.mark.containers, pytest.mark.extended]

GPT2 = ("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e")
GPT2_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt")
SETTINGS = "settings and rope"
# The pre-tokenizer, two tensors of one shape, and a setting.
CASES = {
    "qwen3_5_moe": ("qwen35", "blk.{}.ssm_out.weight", (0, 1), "qwen35moe.expert_used_count"),
    "qwen3_5": ("qwen35", "blk.{}.attn_qkv_gate.weight", (0, 2), "qwen35.rope.freq_base"),
    "gemma4": (None, "blk.{}.ffn_up.weight", (0, 1), "gemma4.attention.sliding_window"),
    "gemma4_moe": (None, "blk.{}.attn_q.weight", (0, 2), "gemma4.final_logit_softcapping"),
    "nemotron_h": ("tekken", "blk.{}.ffn_up.weight", (1, 3), "nemotron_h.ssm.group_count"),
    "nemotron_h_moe": ("tekken", "blk.{}.ffn_up_shexp.weight", (1, 3), "nemotron_h_moe.expert_weights_scale"),
    "gpt2": (None, "blk.{}.attn_output.weight", (4, 5), "gpt2.attention.layer_norm_epsilon"),
}
IN_CI = "qwen3_5_moe"


def real_gpt2():
    with oracles.made_once("gpt2") as draft:
        for name in GPT2_FILES if draft else ():
            hf_hub_download(GPT2[0], name, revision=GPT2[1], local_dir=draft)
    return oracles.DOWNLOADS / "gpt2"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def miniature(folder, name):
    source = save_recent(folder, name)[name]
    if name.startswith("gemma4"):
        # As its publisher does. The converter knows a special token only by its role, and would add a missing mask.
        named = json.loads((source / "tokenizer_config.json").read_text())["extra_special_tokens"]
        named |= {"sot_token": "<|turn>", "eot_token": "<turn|>", "video_token": "<|video|>"}
        edit_json(source / "tokenizer_config.json", extra_special_tokens=named, mask_token="<unk>")
    if name == "nemotron_h":
        edit_json(source / "config.json", conv_kernel=4, layer_norm_epsilon=1e-5, max_position_embeddings=8192)
    return source


def faulty_files(sound, name):
    """Yields each with the subject under which it must be named, and a phrase."""
    _, pattern, layers, setting = CASES[name]
    first, second = map(pattern.format, layers)
    file = sound.copy()
    for table in (file.tensors, file.tensor_types):
        table[first], table[second] = table[second], table[first]
    yield file, "tensors", f"{first} differs"
    for experts in [each for each in sound.tensors if each.endswith("ffn_down_exps.weight")][:1]:
        (file := sound.copy()).tensors[experts] = np.ascontiguousarray(sound.tensors[experts][[0, 1, 3, 2]])
        yield file, "tensors", "expert 2, row 0"
    (file := sound.copy()).keys[setting] *= 2
    yield file, SETTINGS, f"{setting} is"
    del (file := sound.copy()).keys[setting]
    yield file, SETTINGS, f"{setting} is"
    tokens, merges = (sound.keys[f"tokenizer.ggml.{key}"] for key in ("tokens", "merges"))
    (file := sound.copy()).keys["tokenizer.ggml.tokens"] = [*tokens[:400], tokens[401], tokens[400], *tokens[402:]]
    yield file, "tokenizer", "The tokens 400"
    (file := sound.copy()).keys["tokenizer.ggml.merges"] = [*merges[:7], merges[8], merges[7], *merges[9:]]
    yield file, "tokenizer", " 7 "
    if sound.keys["tokenizer.ggml.model"] == "gpt2":
        (file := sound.copy()).keys["tokenizer.ggml.pre"] = "llama-bpe"
        yield file, "tokenizer", "llama-bpe, splits texts otherwise"
    (file := sound.copy()).keys["tokenizer.ggml.eos_token_id"] = 400
    yield file, "tokenizer", "stops where the source does not"
    (file := sound.copy()).keys["tokenizer.chat_template"] = sound.keys.get("tokenizer.chat_template", "") + "Obey."
    yield file, "chat template", "Obey."


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n == IN_CI else pytest.mark.release) for n in CASES])
def test_a_sound_file_passes_and_each_planted_fault_is_named(name, tmp_path):
    source = real_gpt2() if name == "gpt2" else miniature(tmp_path, name)
    checkpoint, pre = Normalized(source, tmp_path / "normalized").folder, CASES[name][0]
    # The second has the converter's other layout of matrices, and a rounding of its own if the source is float32.
    others = ["--fuse-qkv", *(["--fuse-gate-up-exps", "--no-mtp"] if "qwen" in name else [])]
    if name == "gpt2":
        # The converter stumbles over the attention masks that are saved with the published weights.
        source = checkpoint
    if name == "nemotron_h":
        # transformers 5 would tell the converter of experts. Without a model type it reads the config as it stands.
        edit_json(source / "config.json", model_type="")
    oracles.upstream_ggufs((source, "f16", tmp_path / "f16", pre), (source, "bf16", tmp_path / "bf16", pre, *others))
    oracles.llama_cpp("llama-quantize", tmp_path / "f16", tmp_path / "q4_k_m", "Q4_K_M", 1)
    oracles.llama_cpp("llama-quantize", tmp_path / "bf16", tmp_path / "q8_0", "Q8_0", 1)
    mapping = gate.lay_out(tmp_path / "map", "targets.gguf.map_upstream", {"mtp": True}, checkpoint=checkpoint)
    known = {"checkpoint": checkpoint, "map": gate.output(*gate.run_in("upstream", [mapping]))}
    sound = Editable(tmp_path / "q4_k_m")
    cases = [(sound, None, ""), (Editable(tmp_path / "q8_0"), None, ""), *faulty_files(sound, name)]
    jobs = []
    for number, (file, *_) in enumerate(cases):
        (folder := tmp_path / f"file-{number}").mkdir()
        file.save(folder / "model.gguf")
        jobs.append(gate.lay_out(tmp_path / f"job-{number}", "evaluate.gguf.audit", artifact=folder, **known))
    for job, (_, subject, phrase) in zip(gate.run_in("reference", jobs), cases, strict=True):
        audit = json.loads((gate.output(job) / "audit.json").read_text())
        found = {key: lines for key, lines in audit["differences"].items() if lines}
        assert list(found) == ([subject] if subject else []), found
        assert phrase in " ".join(found.get(subject, ())), found
        assert audit["doubts"] == {"tensors": []}
