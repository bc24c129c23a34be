"""Weights and configs as people save them. A reference such as transformers#37519 names a public report."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from support import meta, miniatures
from support.steps import assert_same_weights
from support.workspace import SHORT_EVAL, digests

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UP = "model.layers.1.mlp.up_proj.weight"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "ab" * 32 + "\nsize 2471645608\n"


@pytest.fixture
def model():
    return miniatures.llama32()


@pytest.fixture
def same_as_plain(normalize):
    def check(source, *noted):
        checkpoint = normalize(source)
        assert digests(checkpoint.folder) == digests(normalize(miniatures.llama32()).folder)
        assert all(phrase in checkpoint.notes for phrase in noted), checkpoint.notes

    return check


def test_every_lfs_pointer_is_named(refused, model, tmp_path):
    """DeepSeek-V3#557, transformers#27923."""
    folder = model.save(tmp_path / "clone", shards=2)
    names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "tokenizer.json"]
    for name in names:
        (folder / name).write_text(LFS_POINTER)
    refused(folder, *names, "git lfs pull")


@pytest.mark.parametrize(("content", "phrase"), [("<!DOCTYPE html><html>", "a web page"), ("", "an empty file")])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_what_a_failed_download_leaves_is_named(refused, llama, name, content, phrase):
    (llama / name).write_text(content)
    refused(llama, f"{name}: {phrase}", "Download it again")


def test_a_cut_off_shard_is_named_with_both_sizes(refused, model, tmp_path):
    """llama.cpp#6733."""
    shard = model.save(tmp_path / "cut", shards=3) / "model-00003-of-00003.safetensors"
    size = shard.stat().st_size
    shard.write_bytes(shard.read_bytes()[:-1000])
    refused(shard.parent, shard.name, f"describes {size} bytes and the file has {size - 1000}", "Download")


@pytest.mark.parametrize("name", ["model-00002-of-00002.safetensors", "config.json", "tokenizer.json"])
def test_a_missing_file_is_named(refused, model, tmp_path, name):
    (model.save(tmp_path / "partial", shards=2) / name).unlink()
    refused(tmp_path / "partial", name)


@pytest.mark.parametrize("shard", ["../llama/model.safetensors", "/etc/model.safetensors", "..", "a/b.bin", 7, None])
def test_a_shard_name_cannot_lead_out_of_the_folder(refused, model, llama, tmp_path, shard):
    model.files["model.safetensors.index.json"] = {"weight_map": dict.fromkeys(model.weights, shard)}
    refused(model.save(tmp_path / "escape", shards=0), "must be a weight file beside its index")


def test_a_missing_a_strange_and_a_misshapen_tensor_are_named(refused, model):
    up = model.weights.pop(UP)
    refused(model, f"model.safetensors: {UP} is missing", "Download")
    model.weights[UP] = up[:-1]
    refused(model, f"model.safetensors: {UP} has the shape [511, 256]", "[512, 256]")
    model.weights |= {UP: up, "steering.weight": up}
    refused(model, "model.safetensors: steering.weight", "not part of a llama model")


def test_one_complete_set_of_weights_is_chosen(same_as_plain, model, tmp_path):
    """llama.cpp#7486."""
    folder = model.save(tmp_path / "both", shards=2)
    save_file(meta.tensors(miniatures.llama32(seed=1)), folder / "consolidated.safetensors")
    save_file({UP: model.weights[UP]}, folder / "model-00001-of-00003.safetensors")
    (folder / "training_args.bin").write_bytes(b"the trainer's")
    same_as_plain(folder, "and not from consolidated.safetensors")


def test_consolidated_weights_alone_are_read(same_as_plain, model, tmp_path):
    """llama.cpp#8807."""
    folder = model.save(tmp_path / "alone", shards=0)
    save_file(meta.tensors(model), folder / "consolidated.safetensors")
    same_as_plain(folder)


def test_shards_need_no_index_and_a_named_file_wins(same_as_plain, model, tmp_path):
    folder = model.save(tmp_path / "shards", shards=2)
    (folder / "model.safetensors.index.json").unlink()
    same_as_plain(folder)
    miniatures.llama32(seed=1).save(folder)
    same_as_plain(folder / "model-00002-of-00002.safetensors")


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module.{name}".replace(".mlp.", "._checkpoint_wrapped_module.mlp."),
        lambda name: f"base_model.model.{name}".replace("_proj.", "_proj.base_layer."),
        lambda name: name.removeprefix("model."),
    ],
)
def test_wrapper_prefixes_are_removed(same_as_plain, model, rename):
    """transformers#37519."""
    model.weights = {rename(name): values for name, values in model.weights.items()}
    same_as_plain(model, "a wrapper's prefix")


def test_names_that_collide_or_hold_an_adapter_are_refused(refused, model):
    model.weights[f"module.{UP}"] = model.weights[UP]
    refused(model, f"module.{UP}", "are both")
    model.weights["model.layers.1.mlp.up_proj.lora_A.default.weight"] = model.weights[UP]
    refused(model, "an unmerged LoRA adapter")


def test_saved_buffers_are_dropped_and_listed_but_a_real_bias_is_not(same_as_plain, refused, model):
    """mlx-examples#305, llama.cpp#4888."""
    for name in ("self_attn.rotary_emb.inv_freq", "attn.masked_bias"):
        model.weights[f"model.layers.0.{name}"] = np.ones(32, np.float32)
    same_as_plain(model, "model.layers.0.self_attn.rotary_emb.inv_freq")
    model.weights["model.layers.0.attn.c_attn.bias"] = np.ones(32, np.float32)
    refused(model, "c_attn.bias")


@pytest.mark.parametrize("names", [[EMBEDDING], [EMBEDDING, HEAD], [HEAD]])
def test_a_tied_model_is_accepted_under_either_name_or_both(same_as_plain, model, names):
    """TensorRT-LLM#2772, mlc-llm#2458."""
    model.weights |= dict.fromkeys(names, model.weights.pop(EMBEDDING))
    same_as_plain(model)


def test_a_trained_head_is_kept_though_the_config_ties_it(normalize, model):
    """transformers#45127."""
    model.weights[HEAD] = model.weights[EMBEDDING].copy()
    model.weights[HEAD][-1, -1] *= 2
    checkpoint = normalize(model)
    assert checkpoint.json()["tie_word_embeddings"] is False
    assert "Both are kept, untied" in checkpoint.notes
    assert_same_weights(checkpoint.weights, model.weights)


def test_an_untied_model_without_its_head_is_refused(refused, model):
    """TensorRT-LLM#3324."""
    model.config["tie_word_embeddings"] = False
    refused(model, "lm_head.weight is missing")


def transformers_5(config):
    config["rope_parameters"] = config.pop("rope_scaling") | {"rope_theta": config.pop("rope_theta")}
    config["dtype"] = config.pop("torch_dtype")


def type_for_rope_type(config):
    config["rope_scaling"]["type"] = config["rope_scaling"].pop("rope_type")


def integers_and_nulls(config):
    config |= {
        "rope_theta": 500000,
        "rope_parameters": None,
        "head_dim": None,
        "bos_token_id": 768.0,
        "torch_dtype": "torch.float32",
    }
    config["rope_scaling"] |= {"factor": 32, "type": "llama3"}


@pytest.mark.parametrize("respell", [transformers_5, type_for_rope_type, integers_and_nulls])
def test_every_spelling_of_a_config_gives_one_checkpoint(same_as_plain, model, respell):
    """onnxruntime-genai#2311, mlx-examples#909."""
    respell(model.config)
    same_as_plain(model)


def test_long_rope_under_all_its_names(normalize):
    """llama.cpp#8262, and the list of stop ids that MLC warned of."""
    checkpoints = [normalize(miniatures.phi3(name)) for name in ("longrope", "su", "yarn")]
    assert len({json.dumps(digests(checkpoint.folder)) for checkpoint in checkpoints}) == 1
    assert checkpoints[0].json()["rope_scaling"] == miniatures.phi3().config["rope_scaling"]
    assert checkpoints[0].json("generation_config.json")["eos_token_id"] == [1000, 1001, 1007]


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"rope_parameters": {"rope_theta": 10000.0}}, "`rope_theta` is given twice"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "`rope_type` is 'spiral'"),
        ({"rope_scaling": {"factor": 4.0}}, "`rope_type` is missing"),
        ({"model_type": "bert", "architectures": ["BertModel"]}, "`bert` (BertModel) is an encoder"),
        ({"hidden_act": "gelu"}, "`hidden_act` is 'gelu'"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"partial_rotary_factor": 0.5}, "has no `partial_rotary_factor`"),
        ({"partial_rotary_factor": 2}, "at most 1"),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}, "`use_sliding_window`"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(refused, model, changes, phrase):
    model.config |= changes
    refused(model, "config.json", phrase)


def test_an_explicit_head_dim_is_honoured_and_checked(normalize, refused):
    """TensorRT-LLM#5912, mlc-llm#2820."""
    model = miniatures.qwen(3)
    assert normalize(model).json()["head_dim"] == 128
    model.config["head_dim"] = 64
    refused(model, "has the shape [128]", "[64]")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_a_byte_order_mark_and_crlf(same_as_plain, llama, encoding):
    for path in llama.glob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    same_as_plain(llama)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_weight_is_refused_by_the_sources_name(refused, model, value):
    model.weights[UP][500, 7] = value
    model.weights = {f"_orig_mod.{name}": values for name, values in model.weights.items()}
    refused(model, f"model.safetensors: _orig_mod.{UP} holds NaN or infinity")


def test_widened_norms_are_narrowed_only_where_that_is_exact(same_as_plain, normalize, model):
    model.weights |= {name: values.astype(np.float32) for name, values in model.weights.items() if values.ndim == 1}
    same_as_plain(model)
    model.weights["model.norm.weight"] += np.float32(1e-5)
    assert [name for name, values in normalize(model).weights.items() if values.itemsize == 4] == ["model.norm.weight"]


@pytest.mark.parametrize(
    ("settings", "tensors", "method"),
    [
        ({"load_in_8bit": True}, ["SCB"], "bitsandbytes"),
        (None, ["qweight", "qzeros", "scales"], "AWQ"),
        (None, ["SCB"], "bitsandbytes"),
        (None, ["weight.absmax"], "bitsandbytes"),
    ],
)
def test_packed_weights_are_refused_by_name(refused, model, settings, tensors, method):
    """llama.cpp#7505, #4199, mlc-llm#2647."""
    model.config["quantization_config"] = settings
    model.weights |= {UP.replace("weight", name): np.ones(4, np.int32) for name in tensors}
    refused(model, f"quantised with {method}", "the float model that it was made from")


def to_fp8(model, block, suffix):
    """Returns the values that the weights now stand for."""
    expected = {name: values.astype(np.float32) for name, values in model.weights.items()}
    for name in [name for name in expected if "_proj" in name]:
        rows, columns = (size or whole for size, whole in zip(block, expected[name].shape, strict=True))
        grid = [-(-whole // size) for whole, size in zip(expected[name].shape, (rows, columns), strict=True)]
        scales = np.random.default_rng(0).uniform(0.002, 0.008, grid).astype(np.float32)
        spread = np.kron(scales, np.ones((rows, columns), np.float32))[tuple(map(slice, expected[name].shape))]
        model.weights[name] = (expected[name] / spread).astype(ml_dtypes.float8_e4m3fn)
        model.weights[name + suffix] = scales.reshape(()) if scales.size == 1 else scales
        model.weights[name.replace("weight", "input_scale")] = np.ones(1, np.float32)
        expected[name] = model.weights[name].astype(np.float32) * spread
    return expected


@pytest.mark.parametrize(
    ("block", "suffix", "settings"),
    [
        ((96, 96), "_scale_inv", {"quant_method": "fp8", "weight_block_size": [96, 96]}),
        ((1, None), "_scale", {"quant_method": "compressed-tensors", "format": "float-quantized"}),
        ((None, None), "_scale", None),
    ],
)
def test_fp8_is_dequantised_and_never_loses_its_scales(normalize, refused, model, block, suffix, settings):
    """llama.cpp#11991."""
    expected = to_fp8(model, block, suffix)
    model.config["quantization_config"] = settings
    checkpoint = normalize(model)
    assert_same_weights(checkpoint.weights, expected)
    assert "lossy: The weights were once rounded to FP8" in checkpoint.notes
    del model.weights[UP + suffix]
    refused(model, UP, "its scale is missing")


@pytest.mark.containers
def test_a_much_repaired_model_passes_the_gate_and_keeps_its_record(workspace, model, tmp_path):
    to_fp8(model, (128, 128), "_scale_inv")
    model.config["quantization_config"] = {"quant_method": "fp8"}
    model.weights = {f"_orig_mod.{name}": values for name, values in model.weights.items()}
    model.files["tokenizer_config.json"] = "\ufeff" + json.dumps(model.files["tokenizer_config.json"])
    source = model.save(tmp_path / "messy", shards=2)
    run = workspace.build(source, "hf", options=SHORT_EVAL).ok()
    assert workspace.record("hf")["source"]["lossy"]
    assert "lossy: m: The weights were once rounded to FP8" in run.output
    shown = workspace.weightsmith("inspect", source).ok().output
    notes = workspace.notes("hf").split("\n")
    assert len(notes) == 4
    assert all(note in shown for note in notes)


@pytest.mark.containers
def test_a_large_cut_off_source_is_refused_before_it_is_hashed(workspace, llama):
    # Sparse, and so large that hashing it would outlast the whole suite.
    with (llama / "model.safetensors").open("r+b") as handle:
        handle.truncate(1 << 41)
    run = workspace.build(llama, "gguf-f16", options={}).refused("model.safetensors: cut off or damaged")
    assert run.ran == []
