import json

import numpy as np
import pytest
from hypothesis import given, strategies
from tokenizers import Tokenizer

from support import miniatures, oracles, tokenizers
from support.ggufs import Editable
from support.workspace import SHORT_EVAL, digests
from weightsmith.model.gguf.rope import llama3_divisors
from weightsmith.model.rope import Rope, llama3_scaling
from weightsmith.sources.gguf.settings import scaling_from_divisors

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
FAMILIES = {
    "llama3": miniatures.llama32,
    "llama2": lambda: miniatures.llama2(rope_scaling={"rope_type": "linear", "factor": 2.0}),
    "phi3": lambda: miniatures.phi3(partial_rotary_factor=0.75),
    "qwen2": lambda: miniatures.qwen(2, rope_scaling=YARN),
    "qwen3": lambda: miniatures.qwen(3),
}


@pytest.fixture
def file(normalize):
    return Editable(normalize(miniatures.llama32()).gguf("bf16"))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_lossless_file_gives_back_its_checkpoint(normalize, family):
    first = normalize(FAMILIES[family]())
    second = normalize(first.gguf("bf16"))
    for name in ("model.safetensors", "config.json"):
        assert digests(second.folder)[name] == digests(first.folder)[name]
    assert second.json("tokenizer_config.json").items() >= first.json("tokenizer_config.json").items()
    strings = [*tokenizers.seeded_strings(500), "<s> a</s> b<|end|>\nc<|im_end|> <think>d<|eot_id|>"]
    assert list(map(second.encode, strings)) == list(map(first.encode, strings))
    assert "lossy" not in second.notes


def test_a_quantised_file_is_marked_as_lossy_from_there_on(normalize):
    model = miniatures.llama32()
    dequantised = normalize(normalize(model).gguf("q8_0"))
    for name, values in dequantised.weights.items():
        assert np.abs(values - model.weights[name].astype(np.float32)).max() < 0.003
    for checkpoint in (dequantised, normalize(dequantised.folder), normalize(dequantised.gguf("f16"))):
        assert "lossy: The weights were once rounded to Q8_0" in checkpoint.notes


@given(
    theta=strategies.sampled_from([1e4, 1e5, 5e5, 1e6]),
    width=strategies.sampled_from([64, 96, 128]),
    factor=strategies.sampled_from([2.0, 8.0, 16.0, 32.0]),
    ramp=strategies.sampled_from([(1.0, 4.0), (2.0, 8.0), (1.0, 6.0), (1.0, 32.0)]),
    original=strategies.sampled_from([2048, 5000, 8192]),
)
def test_rope_scaling_is_worked_back_from_its_divisors(theta, width, factor, ramp, original):
    low, high = ramp
    divisors = llama3_divisors(Rope(theta, width, "llama3", llama3_scaling(factor, low, high, original)))
    found = scaling_from_divisors(divisors, Rope(theta, width))
    assert found == llama3_scaling(factor, 1.0, high / low, original / low)


def test_divisors_that_no_scaling_gives_are_refused(refused, file, tmp_path):
    file.tensors["rope_freqs.weight"][3] = 1.5
    refused(file.save(tmp_path / "odd.gguf"), "no llama3 rope scaling gives")


def test_an_old_file_without_a_pre_tokenizer_gets_the_one_of_its_tokens(normalize, file, tmp_path):
    del file.keys["tokenizer.ggml.pre"]
    checkpoint = normalize(file.save(tmp_path / "sha256-0123abcd"))
    assert "it is llama-bpe" in checkpoint.notes
    original = Tokenizer.from_str(json.dumps(tokenizers.llama3()))
    assert checkpoint.encode("It's 1234567") == original.encode("It's 1234567").ids


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"general.architecture": "mamba"}, "this `mamba` model is not supported"),
        ({"llama.expert_count": 8}, "dense model"),
        ({"llama.block_count": 3}, "blk.2.attn_norm.weight"),
        ({"llama.block_count": 1}, "blk.1.attn_norm.weight"),
        ({"tokenizer.ggml.pre": "vandal"}, "`vandal` can't be rebuilt"),
        ({"split.count": 2}, "Put all parts of one model in one folder"),
        ({"split.tensors.count": 99}, "counts 99 tensors"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(refused, file, tmp_path, keys, phrase):
    file.keys |= keys
    refused(file.save(tmp_path / "odd.gguf"), phrase)


def test_a_folder_of_several_models_asks_for_a_choice(normalize, refused, file, tmp_path):
    (tmp_path / "many").mkdir()
    for name in ("mmproj-f16", "tiny-bf16"):
        file.save(tmp_path / f"many/{name}.gguf")
    assert normalize(tmp_path / "many").json()["num_hidden_layers"] == 2
    file.save(tmp_path / "many/tiny-q8_0.gguf")
    refused(tmp_path / "many", "tiny-bf16.gguf, tiny-q8_0.gguf", "Name the file")


@pytest.mark.containers
def test_a_split_quantised_file_passes_the_gate_and_a_bad_set_is_refused(workspace, normalize, refused, tmp_path):
    """ollama#5245, #17946."""
    parts = tmp_path / "parts"
    parts.mkdir()
    oracles.llama_cpp("llama-quantize", normalize(miniatures.phi3()).gguf("bf16"), tmp_path / "q.gguf", "Q4_K_M")
    oracles.llama_cpp("llama-gguf-split", "--split-max-tensors", 7, tmp_path / "q.gguf", parts / "tiny")
    first, second, third = sorted(parts.iterdir())
    workspace.build(second, "hf", options=SHORT_EVAL).ok()
    record = workspace.record("hf")
    assert (record["source"]["lossy"], record["warnings"]) == (True, [])
    assert "logits past the original context" in [check["name"] for check in record["checks"]]
    assert digests(workspace.result("hf")).items() >= digests(normalize(tmp_path / "q.gguf").folder).items()

    for path in (first, second, third):
        path.rename(parts / path.name.replace("tiny", "mine"))
    assert workspace.build(parts, "hf", options=SHORT_EVAL).ok().ran == []
    third = parts / "mine-00003-of-00003.gguf"
    third.write_bytes(third.read_bytes()[:-5000])
    workspace.build(parts, "hf").refused(f"{third.name}: cut off")
    third.unlink()
    refused(parts, f"{third.name}: missing")
