"""The runner, and all that is written on it, against a model that transformers has loaded whole."""

import pytest

from support import foreign, miniatures, oracles, recent

pytestmark = pytest.mark.containers

IDS = {"vocab_size": 800, "bos_token_id": 768, "eos_token_id": 770}
MORE = {
    "llama": foreign.OTHER | {"tie_word_embeddings": True},
    "gpt2": IDS | {"n_embd": 128, "n_layer": 2, "n_head": 4},
    "falcon": IDS | {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4},
}
# Between them: a tied head, Conv1D, weights that are read directly, experts that are stored apart, fused and renamed,
# stacked and in MXFP4, hybrid layers, and shared KV with inputs for each layer.
USUAL = ("llama", "gpt2", "mamba", "mixtral", "gemma4", "gemma4_moe", "gpt_oss", "qwen3_5", "nemotron_h_moe")
OTHERS = (
    "falcon",
    "gemma2",
    "gemma3",
    "gpt_neox",
    "lfm2",
    "ministral3",
    "nemotron_h",
    "qwen3_5_moe",
    "qwen3_moe",
    "qwen3_vl",
)


@pytest.fixture(
    scope="module", params=[USUAL, pytest.param(OTHERS, marks=pytest.mark.release)], ids=["usual", "others"]
)
def findings(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("runner")
    folders = recent.save_recent(root, *(name for name in request.param if name in recent.MAKERS))
    configs = {name: (foreign.CONFIGS | MORE)[name] | {"model_type": name} for name in {*request.param} - {*folders}}
    oracles.ask("foreign_models", configs={str(root / name): config for name, config in configs.items()})
    return oracles.ask("plain_transformers", folders=folders | {name: root / name for name in configs})


def test_its_logits_are_the_same(findings):
    assert not {name: each["logits"] for name, each in findings.items() if not each["logits"] < 5e-5}


def test_a_padded_batch_gets_the_greedy_answers_of_each_prompt_alone(findings):
    for name, each in findings.items():
        found, wanted = each["answers"]
        assert found == wanted, name


def test_the_calibration_text_is_drawn_from_the_models_distribution(findings):
    assert not {name: each["draws"] for name, each in findings.items() if not each["draws"] < 1e-4}


@pytest.mark.parametrize("kind", ["hessians", "hessians of a token", "sensitivities"])
def test_each_matrix_gets_its_own_measurements_under_its_stored_name(findings, kind):
    for name, each in findings.items():
        assert len(each[kind]) >= 6, name
        assert not {matrix: error for matrix, error in each[kind].items() if not error < 1e-3}, name


def test_each_expert_gets_its_own_sensitivities(findings):
    errors = {(name, matrix): error for name, each in findings.items() for matrix, error in each["experts"].items()}
    assert len({name for name, _ in errors}) >= 2
    assert not {matrix: error for matrix, error in errors.items() if not error < 1e-3}


def test_a_matrix_that_is_replaced_during_a_walk_counts_if_its_layer_is_still_to_come(findings):
    assert not {name: each["replaced"] for name, each in findings.items() if not each["replaced"] < 5e-5}


def test_memory_does_not_grow_with_depth():
    """Any weights, cache or activations that stayed would take more for a layer than its input for a window does."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_attention_heads": 4}
    linear = {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "linear_num_key_heads": 1}
    config = IDS | sizes | linear | {"model_type": "qwen3_5_text", "linear_num_value_heads": 2}
    shallow, deep = oracles.ask("memory_by_depth", config=config, depths=[2, 8])
    a_layer = {use: (deep[use] - shallow[use]) / 6 for use in deep}
    assert max(a_layer.values()) < 512 * 256 * 4, a_layer


def test_a_compressed_source_gives_the_logits_of_its_own_library(tmp_path):
    base = miniatures.llama32(num_hidden_layers=1).save(tmp_path / "float")
    weights = {"format": "pack-quantized", "strategy": "group", "group_size": 32, "num_bits": 4, "symmetric": False}
    error, unexpected = oracles.ask("compressed_in_runner", base=base, folder=tmp_path / "packed", weights=weights)
    assert error < 1e-5 and not unexpected
