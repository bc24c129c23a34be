import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import miniatures
from weightsmith.base.errors import UserError


def logits_by_ranks(folder, ids):
    """Each rank works on its own file, and their results are summed, as TensorRT-LLM's all-reduce does."""
    config = json.loads((folder / "config.json").read_text())
    files = [load_file(folder / f"rank{rank}.safetensors") for rank in range(config["mapping"]["tp_size"])]
    ranks = [{name: values.astype(np.float64) for name, values in file.items()} for file in files]
    size, heads = config["head_size"], config["num_attention_heads"] // len(ranks)
    turns = np.exp(1j * np.outer(np.arange(len(ids)), config["rotary_base"] ** -(np.arange(0, size, 2) / size)))

    def normed(state, weight):
        return state / np.sqrt((state**2).mean(axis=1, keepdims=True) + config["norm_epsilon"]) * weight

    def attention(rank, layer, state):
        given = normed(state, rank[f"{layer}.input_layernorm.weight"])
        qkv = given @ rank[f"{layer}.attention.qkv.weight"].T + rank.get(f"{layer}.attention.qkv.bias", 0)
        split = qkv.reshape(len(ids), -1, size).swapaxes(0, 1)
        queries, (keys, values) = split[:heads], (p.repeat(heads // len(p), 0) for p in np.split(split[heads:], 2))
        queries, keys = ((part[..., : size // 2] + 1j * part[..., size // 2 :]) * turns for part in (queries, keys))
        weights = np.tril(np.exp((queries @ keys.conj().swapaxes(1, 2)).real / np.sqrt(size)))
        mixed = weights / weights.sum(axis=2, keepdims=True) @ values
        return mixed.swapaxes(0, 1).reshape(len(ids), -1) @ rank[f"{layer}.attention.dense.weight"].T

    def mlp(rank, layer, state):
        given = normed(state, rank[f"{layer}.post_layernorm.weight"])
        fc, gate = (given @ rank[f"{layer}.mlp.{name}.weight"].T for name in ("fc", "gate"))
        return (fc / (1 + np.exp(-fc)) * gate) @ rank[f"{layer}.mlp.proj.weight"].T

    state = ranks[-1]["transformer.vocab_embedding.weight"][ids]
    for number in range(config["num_hidden_layers"]):
        for block in (attention, mlp):
            state = state + sum(block(rank, f"transformer.layers.{number}", state) for rank in ranks)
    shares = [normed(state, rank["transformer.ln_f.weight"]) @ rank["lm_head.weight"].T for rank in ranks]
    return np.concatenate(shares, axis=1)[:, : config["vocab_size"]]


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("make", [lambda: miniatures.llama32(vocab_size=1027), lambda: miniatures.qwen(2)])
def test_shards_compute_the_logits_of_one_rank(normalize, make, ranks):
    checkpoint, ids = normalize(make()), list(range(0, 760, 19))
    whole, split = (logits_by_ranks(checkpoint.convert("trtllm-fp16", tensor_parallel=n), ids) for n in (1, ranks))
    assert whole.std() > 1
    assert np.abs(whole - split).max() < 1e-9


def test_llama_3_2_has_its_head_written_out_and_its_rope_factor_stated(normalize):
    """TensorRT-LLM#2772."""
    folder = normalize(miniatures.llama32()).convert("trtllm-int8")
    tensors, config = load_file(folder / "rank0.safetensors"), json.loads((folder / "config.json").read_text())
    assert np.array_equal(tensors["lm_head.weight"], tensors["transformer.vocab_embedding.weight"])
    assert {values.dtype.name for values in tensors.values()} == {config["dtype"]} == {"float16"}
    assert config["rotary_scaling"] == miniatures.LLAMA32_ROPE | {"type": "llama3"}
    assert config["quantization"] == {"quant_algo": "W8A16"}


@pytest.mark.parametrize(
    ("make", "ranks", "phrase"), [(miniatures.llama32, 3, "[1, 2, 4]"), (miniatures.phi3, 2, "fused")]
)
def test_an_impossible_split_names_the_possible_ones(normalize, make, ranks, phrase):
    with pytest.raises(UserError) as refusal:
        normalize(make()).convert("trtllm-fp16", tensor_parallel=ranks)
    assert phrase in str(refusal.value)


def test_int4_is_in_groups_where_the_sizes_allow_and_in_rows_on_request(normalize):
    def written(checkpoint, **options):
        folder = checkpoint.convert("trtllm-int4", **options)
        tensors = load_file(folder / "rank0.safetensors")
        own = {name.split("proj.")[1]: (t.dtype.name, t.shape) for name, t in tensors.items() if "0.mlp.proj" in name}
        return json.loads((folder / "config.json").read_text())["quantization"], own

    checkpoint, odd = normalize(miniatures.llama32()), normalize(miniatures.llama32(intermediate_size=200))
    assert written(checkpoint, group_size=128) == (
        {"quant_algo": "W4A16_AWQ", "group_size": 128, "has_zero_point": False, "pre_quant_scale": True},
        {
            "weight": ("int8", (128, 512)),
            "weights_scaling_factor": ("float16", (256, 4)),
            "prequant_scaling_factor": ("float16", (512,)),
        },
    )
    assert written(checkpoint)[0]["group_size"] == 64
    assert written(checkpoint, group_size=0) == ({"quant_algo": "W4A16"}, {"weight": ("float16", (256, 512))})
    assert written(odd)[0] == {"quant_algo": "W4A16"}
    with pytest.raises(UserError, match="a side of 200, which is not a multiple of it"):
        written(odd, group_size=128)
