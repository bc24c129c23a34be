import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from support import gate, meta, miniatures, oracles, tokenizers
from support.steps import assert_same_weights, mean_kl
from support.workspace import NO_EVAL, SHORT_EVAL, digests
from weightsmith.sources.tokenizer.ranks import read_ranks

LLAMA31_ROPE = miniatures.LLAMA32_ROPE | {"factor": 8.0}
NARROW = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 256}
IDS = list(range(1000, 120000, 500))


def unpickled(model, folder, tokenizer=None, **changes):
    """Meta's layout in safetensors, as Mistral ships it, which needs no PyTorch."""
    folder.mkdir()
    save_file(meta.tensors(model), folder / "consolidated.safetensors")
    (folder / "params.json").write_text(json.dumps(meta.params(model) | changes))
    (folder / "tokenizer.model").write_bytes(
        tokenizer or model.files.get("tokenizer.model") or tokenizers.llama3_ranks()
    )
    return folder


@pytest.mark.parametrize(
    ("make", "release", "context", "factor"),
    [
        (miniatures.llama32, "Llama 3.2", 131072, 32),
        (lambda: miniatures.llama32(tie_word_embeddings=False), "Llama 3.1 or 3.3", 131072, 8),
        (lambda: miniatures.llama32(tie_word_embeddings=False, rope_scaling=None), "Llama 3,", 8192, None),
        (miniatures.llama2, "Llama 2", 4096, None),
        (lambda: miniatures.llama2(rms_norm_eps=1e-6), "Llama 1", 2048, None),
    ],
)
def test_the_release_is_read_from_the_files(normalize, tmp_path, make, release, context, factor):
    """llama-models#241, #166."""
    model = make()
    checkpoint = normalize(unpickled(model, tmp_path / "download"))
    config = checkpoint.json()
    assert (config["max_position_embeddings"], (config["rope_scaling"] or {}).get("factor")) == (context, factor)
    assert (config["rope_theta"], config["vocab_size"]) == (model.config["rope_theta"], model.config["vocab_size"])
    assert f"This is {release}" in checkpoint.notes
    assert_same_weights(checkpoint.weights, model.weights)


def test_what_the_files_cannot_say_has_a_stated_default_and_an_option(normalize, refused, llama, tmp_path):
    folder = unpickled(miniatures.llama32(), tmp_path / "download")
    default = normalize(folder)
    assert default.json()["eos_token_id"] == [769, 776, 777]
    assert "chat_template" in default.json("tokenizer_config.json")
    assert "options.normalize.variant" in default.notes
    chosen = normalize(folder, variant="base", rope_factor=8, context=16384)
    config = chosen.json()
    assert (config["eos_token_id"], config["rope_scaling"]["factor"], config["max_position_embeddings"]) == (
        769,
        8,
        16384,
    )
    assert "chat_template" not in chosen.json("tokenizer_config.json")
    assert "inference" not in chosen.notes
    refused(llama, "only for a source in Meta's format", variant="base")


def test_mistrals_own_files(normalize, tmp_path):
    model = miniatures.llama2("mistral")
    folder = unpickled(model, tmp_path / "mistral", hidden_dim=512, head_dim=64, sliding_window=4096)
    (folder / "tokenizer.model").rename(folder / "tokenizer.model.v3")
    checkpoint = normalize(folder)
    assert (checkpoint.json()["model_type"], checkpoint.json()["sliding_window"]) == ("mistral", 4096)
    assert_same_weights(checkpoint.weights, model.weights)


def test_the_checklist_is_checked_where_it_is_present(normalize, refused, tmp_path):
    folder = unpickled(miniatures.llama32(), tmp_path / "download")
    meta.add_checklist(folder)
    assert normalize(folder).json()["tie_word_embeddings"]
    weights = folder / "consolidated.safetensors"
    weights.write_bytes(weights.read_bytes()[:-2] + b"\0\0")
    refused(folder, "consolidated.safetensors: its MD5 sum")
    (folder / "checklist.chk").write_text("Access denied")
    refused(folder, "checklist.chk: line 1", "remove checklist.chk")


def test_a_wrong_tokenizer_or_model_is_refused(refused, tmp_path):
    model = miniatures.llama32()
    short = tokenizers.llama3_ranks().rstrip().rpartition(b"\n")[0]
    refused(unpickled(model, tmp_path / "short", short), "tokenizer.model makes 1023 tokens", "1024 rows")
    refused(unpickled(model, tmp_path / "vision", vision_chunk_size=560), "params.json: this is a vision model")


@pytest.mark.containers
def test_the_gate_runs_metas_layout_and_tiktoken_itself(normalize, tmp_path):
    model = miniatures.llama32(tie_word_embeddings=False)
    checkpoint = normalize(right := unpickled(model, tmp_path / "right"))
    keys = "model.layers.0.self_attn.k_proj.weight"
    model.weights[keys] = model.weights[keys][::-1].copy()
    known = {"checkpoint": checkpoint.folder}
    sources = (right, unpickled(model, tmp_path / "wrong"))
    jobs = [gate.lay_out(each.with_suffix(".job"), "evaluate.source.judge", source=each, **known) for each in sources]
    passed, failed = map(gate.verdict, gate.run_in("reference", jobs))
    assert "Equal to those of tiktoken" in json.dumps(passed)
    assert "The mean KL from the source in Meta's layout" in failed


@pytest.mark.containers
def test_the_real_ranks_give_the_published_tokenizer(real_llama3_tokenizer):
    definition = read_ranks(oracles.real_llama3_ranks()).definition
    assert definition["model"]["merges"] == real_llama3_tokenizer["model"]["merges"]
    assert definition["added_tokens"] == real_llama3_tokenizer["added_tokens"]


@pytest.mark.containers
@pytest.mark.release
def test_the_llama_3_2_download_needs_no_flag(workspace, real_llama3_tokenizer, tmp_path):
    """transformers#36350: four files, with the real tokenizer and one tensor under two names."""
    folder, model = tmp_path / "download", miniatures.llama32(real_llama3_tokenizer, **NARROW)
    meta.save_pickles(meta.lay_out(model, folder, oracles.real_llama3_ranks().read_bytes()))
    meta.add_checklist(folder)
    before = digests(folder)
    assert len(before) == 4
    workspace.weightsmith("build", folder, "--to", "hf", "--name", "m", "--no-eval").ok()
    config = workspace.record("hf", "config.json")
    assert (config["vocab_size"], config["rope_scaling"]["factor"], config["tie_word_embeddings"]) == (128256, 32, True)
    assert config["eos_token_id"] == [128001, 128008, 128009]
    definition = workspace.record("hf", "tokenizer.json")
    assert definition["model"]["merges"] == list(map(" ".join, real_llama3_tokenizer["model"]["merges"]))
    assert definition["added_tokens"] == real_llama3_tokenizer["added_tokens"]
    shown = workspace.weightsmith("inspect", folder).ok().output
    assert all(note in shown for note in workspace.notes("hf").split("\n"))
    workspace.build(folder, "gguf-f16", options={"eval": {"tokens": 64}}).ok()
    record = workspace.record("gguf-f16")
    assert (record["passed"], record["warnings"]) == (True, [])
    assert record["quality"]["mean_kl"] < 1e-6
    assert digests(folder) == before


@pytest.mark.containers
@pytest.mark.release
def test_llama_3_1_from_three_formats_is_one_checkpoint_with_metas_logits(workspace, real_llama3_tokenizer, tmp_path):
    """Also onnxruntime-genai#1137 and transformers#31766: a GGUF alone, with rope_freqs and grouped queries."""
    sizes = {"hidden_size": 128, "intermediate_size": 256, "tie_word_embeddings": False}
    model = miniatures.llama32(real_llama3_tokenizer, rope_scaling=LLAMA31_ROPE, **sizes)
    ranks = oracles.real_llama3_ranks().read_bytes()
    meta.save_pickles(meta.lay_out(model, tmp_path / "meta", ranks, 2) + meta.lay_out(model, tmp_path / "whole", ranks))
    oracles.upstream_ggufs((model.save(tmp_path / "hf", shards=3), "bf16", tmp_path / "upstream.gguf"))
    sources = {"meta": tmp_path / "meta", "hf": tmp_path / "hf", "gguf": tmp_path / "upstream.gguf"}
    workspace.build_all(sources, "hf").ok()
    folders = [workspace.result("hf", name) for name in sources]
    for name in ("model.safetensors", "config.json"):
        assert len({digests(folder)[name] for folder in folders}) == 1

    oracles.ask("load_folders", folders=folders, ids=IDS, output=tmp_path)
    ours, *others = (np.load(tmp_path / f"logits-{number}.npy") for number in range(3))
    assert all(np.array_equal(ours, logits) for logits in others)
    strings = [*tokenizers.seeded_strings(5000), " Việt", "<|start_header_id|>user<|end_header_id|>a<|eot_id|>"]
    output = tmp_path / "meta.npy"
    token_ids = oracles.ask(
        "metas_code", oracles.META, folder=tmp_path / "whole", ids=IDS, strings=strings, output=output
    )
    assert np.abs(np.load(output) - ours).max() < 1e-3
    assert mean_kl(np.load(output), ours) < 1e-9
    for folder in folders:
        encodings = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(strings)
        assert [encoding.ids for encoding in encodings] == token_ids


@pytest.mark.containers
def test_llama_2_in_more_shards_than_key_value_heads(workspace, refused, tmp_path):
    model, folder = miniatures.llama2(), tmp_path / "download/llama-2"
    meta.save_pickles(meta.lay_out(model, folder, model.files["tokenizer.model"], shards=4))
    shutil.move(folder / "tokenizer.model", folder.parent)
    workspace.build(folder, "hf", "gguf-f16", options=SHORT_EVAL).ok()
    assert_same_weights(load_file(workspace.result("hf") / "model.safetensors"), model.weights)
    assert workspace.record("gguf-f16")["warnings"] == []
    assert "rope.freqs" in workspace.notes("hf")

    (folder / "consolidated.02.pth").unlink()
    refused(folder, "consolidated.02.pth: missing")
    (folder / "consolidated.03.pth").unlink()
    workspace.build(folder, "hf", options=NO_EVAL).refused("consolidated.02.pth is missing", "has 4 shards")
