"""The runner, and all that is written on it, against a model that transformers has loaded whole."""

import pytest

from support import miniatures, oracles
from support.architectures import IDS, save_architectures
from support.kernel import kernel_folder

pytestmark = pytest.mark.containers

# Between them: a tied head, Conv1D, weights that are read directly, experts that are stored apart, fused and renamed,
# stacked and in MXFP4, hybrid layers, and shared KV with inputs for each layer.
USUAL = ("llama", "gpt2", "mamba", "mixtral", "gemma4", "gemma4_moe", "gpt_oss", "qwen3_5", "nemotron_h_moe")
OTHERS = (
    "falcon",
    "gemma2",
    "gemma3",
    "gpt_neox",
    "granite",
    "lfm2",
    "ministral3",
    "nemotron_h",
    "qwen3_5_moe",
    "qwen3_moe",
    "qwen3_vl",
)

# Of the first layer. Gemma has a norm behind each block, and Falcon and GPT-NeoX run their two side by side.
RESIDUAL_FACTORS = {
    "llama": {"self_attn.o_proj": 1, "mlp.down_proj": 1},
    "granite": {"self_attn.o_proj": 0.22, "mlp.down_proj": 0.22},
    "gpt2": {"attn.c_proj": 1, "mlp.c_proj": 1},
    "mamba": {"mixer.out_proj": 1},
    "mixtral": {"self_attn.o_proj": 1},
    "falcon": {"self_attention.dense": 1, "mlp.dense_4h_to_h": 1},
    "gpt_neox": {"attention.dense": 1, "mlp.dense_4h_to_h": 1},
    "gemma2": {},
    "gemma4": {},
}
QKV = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
READERS = {"llama": [["mlp.gate_proj", "mlp.up_proj"], QKV], "mixtral": [QKV], "gpt2": []}


@pytest.fixture(
    scope="module", params=[USUAL, pytest.param(OTHERS, marks=pytest.mark.release)], ids=["usual", "others"]
)
def findings(request, tmp_path_factory):
    folders = save_architectures(tmp_path_factory.mktemp("runner"), *request.param)
    return oracles.ask("plain_transformers", folders=folders)


def test_its_logits_are_the_same(findings):
    assert not {name: each["logits"] for name, each in findings.items() if not each["logits"] < 5e-5}


def test_a_padded_batch_gets_the_greedy_answers_of_each_prompt_alone(findings):
    for name, each in findings.items():
        found, wanted = each["answers"]
        assert found == wanted, name


def test_the_calibration_text_is_drawn_from_the_models_distribution(findings):
    assert not {name: each["draws"] for name, each in findings.items() if not each["draws"] < 1e-4}


@pytest.mark.parametrize("kind", ["inputs", "inputs of a token", "sensitivities"])
def test_each_matrix_gets_its_own_measurements_under_its_stored_name(findings, kind):
    for name, each in findings.items():
        assert len(each[kind]) >= 6, name
        assert not {matrix: error for matrix, error in each[kind].items() if not error < 1e-3}, name


def test_each_expert_gets_its_own_sensitivities(findings):
    errors = {(name, matrix): error for name, each in findings.items() for matrix, error in each["experts"].items()}
    assert len({name for name, _ in errors}) >= 2
    assert not {matrix: error for matrix, error in errors.items() if not error < 1e-3}


def test_matrices_share_their_readers_only_if_the_whole_model_gives_them_the_same_inputs(findings):
    for name, each in findings.items():
        assert each["unlike readers"] == [], name
        assert each["readers"] == READERS.get(name, each["readers"]), name


def test_only_an_output_that_is_added_straight_to_the_residual_stream_has_a_factor(findings):
    for name in findings.keys() & RESIDUAL_FACTORS.keys():
        assert findings[name]["residual factors"] == pytest.approx(RESIDUAL_FACTORS[name]), name


def test_memory_does_not_grow_with_depth():
    """Any weights, cache or activations that stayed would take more for a layer than its input for a window does."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_attention_heads": 4}
    linear = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_key_heads": 1}
    config = IDS | sizes | linear | {"model_type": "qwen3_5_text", "linear_num_value_heads": 2}
    shallow, deep = oracles.ask("memory_by_depth", config=config, depths=[2, 8], kernel=kernel_folder())
    a_layer = {use: (deep[use] - shallow[use]) / 6 for use in deep}
    assert max(a_layer.values()) < 512 * 256 * 4, a_layer


def test_a_compressed_source_gives_the_logits_of_its_own_library(tmp_path):
    base = miniatures.llama32(num_hidden_layers=1).save(tmp_path / "float")
    weights = {"format": "pack-quantized", "strategy": "group", "group_size": 32, "num_bits": 4, "symmetric": False}
    error, unexpected = oracles.ask("compressed_in_runner", base=base, folder=tmp_path / "packed", weights=weights)
    assert error < 1e-5 and not unexpected
