"""The quantiser's walk through each kind of model, against one that transformers has loaded whole."""

import pytest

from support import oracles
from support.architectures import save_architectures
from support.kernel import kernel_folder

pytestmark = pytest.mark.containers

# Between them: Conv1D, a tied head and an untied one, experts that are stored apart, and shared KV with a table of
# inputs for each layer. Half of all matrices are shuffled and scaled.
USUAL = ("gpt2", "mixtral", "gemma4")
OTHERS = (
    *("llama", "granite", "gemma2", "olmo2", "falcon", "gpt_neox", "mamba", "falcon_h1", "deepseek_v3", "lfm2"),
    *("gemma4_moe", "gpt_oss", "qwen3_5_moe", "qwen3_vl", "nemotron_h_moe"),
)


@pytest.fixture(
    scope="module", params=[USUAL, pytest.param(OTHERS, marks=pytest.mark.release)], ids=["usual", "others"]
)
def findings(request, tmp_path_factory):
    folders = save_architectures(tmp_path_factory.mktemp("streams"), *request.param)
    return oracles.ask("rounded_models", question="judge", folders=folders, kernel=kernel_folder())


def test_the_streams_end_as_the_source_does_and_as_the_model_with_the_decoded_codes(findings):
    errors = {(name, stream): error for name, each in findings.items() for stream, error in each["streams"].items()}
    assert not {stream: error for stream, error in errors.items() if not error < 5e-5}


def test_every_matrix_is_calibrated_and_has_its_losses_measured(findings):
    assert not {
        (name, key): each[key] for name, each in findings.items() for key in ("plain", "unmeasured") if each[key]
    }


def test_it_loses_far_less_than_plain_rounding_on_its_text(findings):
    kls = {name: each["kl"] for name, each in findings.items()}
    assert not {name: each for name, each in kls.items() if not each["calibrated"] < 0.7 * each["plain"]}


def test_an_interrupted_run_gives_the_same_bytes_and_skips_its_finished_layers_unless_they_share_their_kv(findings):
    wanted = {name: {"was cut off": True, "is the same": True, "skipped": name != "gemma4"} for name in findings}
    assert {name: each["resumed"] for name, each in findings.items()} == wanted


def test_no_activations_stay_in_the_output(findings):
    assert {name for each in findings.values() for name in each["other files"]} == {"plan.json"}


@pytest.fixture(scope="module")
def unseen_kls(tmp_path_factory):
    folders = save_architectures(tmp_path_factory.mktemp("ablations"), "llama")
    return oracles.ask("rounded_models", question="ablations", folders=folders, kernel=kernel_folder())["llama"]


def test_the_correction_and_the_turns_each_lower_the_loss_on_an_unseen_text(unseen_kls):
    assert unseen_kls["all"] < min(unseen_kls["no correction"], unseen_kls["no turns"]), unseen_kls


def test_products_in_bfloat16_lose_no_more(unseen_kls):
    assert 0 < abs(unseen_kls["bfloat16"] / unseen_kls["all"] - 1) < 0.03, unseen_kls
