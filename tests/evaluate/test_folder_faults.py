"""The faults of test_gguf_faults.py in the other formats. Each artifact is written from a faulty model,
and judged against the right one."""

from functools import cache

import pytest

from support import gate, meta, miniatures
from support.steps import Normalized

pytestmark = pytest.mark.containers

TARGETS = ("onnx-int4", "onnx-portable-fp16", "trtllm-int8", "mlc-q4f16_1")
LAYER = "model.layers.1"


def in_metas_order(model):
    model.weights[f"{LAYER}.self_attn.k_proj.weight"] = meta.tensors(model)["layers.1.attention.wk.weight"]
    model.weights[f"{LAYER}.self_attn.q_proj.weight"] = meta.tensors(model)["layers.1.attention.wq.weight"]


def gate_and_up_swapped(model):
    gate_name, up_name = f"{LAYER}.mlp.gate_proj.weight", f"{LAYER}.mlp.up_proj.weight"
    model.weights |= {gate_name: model.weights[up_name], up_name: model.weights[gate_name]}


def one_damaged_value(model):
    model.weights[f"{LAYER}.self_attn.o_proj.weight"][7, 10] += 0.25


def wrong_pre_tokenizer(model):
    pattern = model.files["tokenizer.json"]["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    pattern["Regex"] = pattern["Regex"].replace("{1,3}", "")


def double_bos(model):
    config = model.files["tokenizer_config.json"]
    config["chat_template"] = "{{ bos_token }}" + config["chat_template"]


def lost_stop_id(model):
    model.config["eos_token_id"].remove(776)


FAULTS = {
    "q and k": (in_metas_order, "`tensors`", f"{LAYER}.self_attn.q_proj.weight"),
    "no scaling": (lambda m: m.config.update(rope_scaling=None), "`rotary frequencies`", "32 times the source's"),
    "factor 8": (lambda m: m.config["rope_scaling"].update(factor=8), "`rotary frequencies`", "4 times the source's"),
    "gate and up": (gate_and_up_swapped, "`tensors`", f"{LAYER}.mlp.gate_proj.weight"),
    "epsilon": (lambda m: m.config.update(rms_norm_eps=1e-6), "`hyperparameters`", "epsilon is 1e-06"),
    "damage": (one_damaged_value, f"{LAYER}.self_attn.o_proj.weight", "row 7, column 10"),
    "pre-tokenizer": (wrong_pre_tokenizer, "`token ids`", "tokenizer.json"),
    "double BOS": (double_bos, "`BOS count`", "2 BOS tokens"),
    "stop id": (lost_stop_id, "`stop ids`", "776 (<|eom_id|>)"),
}


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    @cache
    def checkpoint(fault):
        model, root = miniatures.llama32(), tmp_path_factory.mktemp("fault")
        if fault:
            FAULTS[fault][0](model)
        return Normalized(model.save(root / "source"), root)

    right = checkpoint(None)
    (reference,) = gate.references([right])
    return lambda fault, target: gate.judge_all([(target, checkpoint(fault).convert(target), right, reference)])[0]


@pytest.mark.release
@pytest.mark.parametrize("target", TARGETS)
def test_without_a_fault_it_passes(outcome_of, target):
    assert isinstance(outcome := outcome_of(None, target), dict), outcome


# Each fault is always planted in one target, in turn, and in the others before a release.
CASES = [
    pytest.param(fault, target, marks=() if row % len(TARGETS) == column else pytest.mark.release)
    for row, fault in enumerate(FAULTS)
    for column, target in enumerate(TARGETS)
]


@pytest.mark.parametrize(("fault", "target"), CASES)
def test_the_gate_names_the_fault(outcome_of, fault, target):
    outcome = outcome_of(fault, target)
    assert isinstance(outcome, str)
    assert all(phrase in outcome for phrase in FAULTS[fault][1:]), outcome
