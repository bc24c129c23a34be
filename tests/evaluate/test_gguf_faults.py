"""Each fault is planted in a GGUF file that has just passed, which then goes through the gate's real steps."""

import numpy as np
import pytest

from support import miniatures
from support.ggufs import Editable
from support.workspace import SHORT_EVAL, Workspace, edit, sha256
from weightsmith.errors import UserError
from weightsmith.host.steps.execution import Console, Task
from weightsmith.host.steps.runner import run_step
from weightsmith.host.steps.table import program_of
from weightsmith.host.store.manifest import Manifest, load_manifest

pytestmark = pytest.mark.containers

PYTHON_TAG = 778


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    model = miniatures.llama32()
    # llama.cpp knows Llama 3's own stop tokens by their spelling, and so can't lose them.
    model.files["generation_config.json"]["eos_token_id"].append(PYTHON_TAG)
    workspace = Workspace.create(root)
    workspace.build(model.save(root / "llama"), "gguf-f16", "gguf-q8_0", "gguf-q4_k_m", options=SHORT_EVAL).ok()
    assert workspace.record("gguf-f16")["warnings"] == []
    return workspace


@pytest.fixture
def gate(passed, tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTSMITH_CACHE", str(passed.cache))
    manifests = passed.folder / ".snakemake/weightsmith/models/m"

    def judge(kind, plant):
        file = Editable(passed.gguf(kind))
        plant(file)
        path = file.save(tmp_path / "planted.gguf")
        inputs = {
            "artifact": Manifest({"model.gguf": sha256(path)}, outside={"model.gguf": str(path)}),
            "reference": load_manifest(manifests / "reference.json"),
        }
        with (tmp_path / "log").open("w") as log:
            console = Console("test", log, 2)
            observed = run_step(Task(program_of("evaluate.llamacpp.observe"), "llamacpp"), inputs, console).manifest
            inputs |= {"observed": observed, "checkpoint": load_manifest(manifests / "checkpoint.json")}
            return run_step(Task(program_of("evaluate.gguf.judge"), "reference"), inputs, console).manifest

    return judge


def unpermuted(file):
    for name, rows in file.tensors.items():
        if "attn_q" in name or "attn_k" in name:
            file.tensors[name] = rows.reshape(-1, 32, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def no_rope_scaling(file):
    del file.tensors["rope_freqs.weight"]


def rope_factor_8(file):
    blend = (1 / file.tensors["rope_freqs.weight"] - 1 / 32) / (1 - 1 / 32)
    file.tensors["rope_freqs.weight"] = (1 / (blend + (1 - blend) / 8)).astype(np.float32)


def gate_and_up_swapped(file):
    gate, up = "blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"
    file.tensors[gate], file.tensors[up] = file.tensors[up], file.tensors[gate]


def wrong_epsilon(file):
    file.keys["llama.attention.layer_norm_rms_epsilon"] = 1e-6


def one_flipped_bit(file):
    file.tensors["blk.1.attn_output.weight"].view(np.uint8)[7, 20] ^= 2


def damaged_block(file):
    file.tensors["blk.1.attn_output.weight"][7, 40:104] ^= 0x88


def wrong_pre_tokenizer(file):
    file.keys["tokenizer.ggml.pre"] = "qwen2"


def double_bos(file):
    file.keys["tokenizer.chat_template"] = "{{ bos_token }}" + file.keys["tokenizer.chat_template"]


def no_bos(file):
    file.keys["tokenizer.ggml.add_bos_token"] = False


def lost_stop_id(file):
    del file.keys["tokenizer.ggml.eom_token_id"]


def lost_tensor(file):
    del file.tensors["blk.0.ffn_down.weight"]


FAULTS = [
    (unpermuted, "f16", "`tensors`", "blk.0.attn_q.weight"),
    (unpermuted, "q4_k_m", "`tensors`", "blk.0.attn_q.weight"),
    (no_rope_scaling, "f16", "`rotary frequencies`", "32 times the source's"),
    (rope_factor_8, "f16", "`rotary frequencies`", "4 times the source's"),
    (gate_and_up_swapped, "q8_0", "`tensors`", "blk.1.ffn_gate.weight"),
    (wrong_epsilon, "f16", "`hyperparameters`", "layer_norm_rms_epsilon) is 1e-06, and the source has 1e-05"),
    (one_flipped_bit, "f16", "blk.1.attn_output.weight", "row 7, column 10"),
    (one_flipped_bit, "q8_0", "blk.1.attn_output.weight", "row 7, column 18"),
    (damaged_block, "q4_k_m", "blk.1.attn_output.weight", "row 7"),
    (wrong_pre_tokenizer, "f16", "`token ids`", "pre-tokenizer is qwen2"),
    (double_bos, "f16", "`BOS count`", "2 BOS tokens in llama.cpp and 1 in transformers"),
    (no_bos, "f16", "`BOS count`", "the source puts [768]"),
    (lost_stop_id, "f16", "`stop ids`", "778 (<|python_tag|>)"),
    (lost_tensor, "f16", "`runs in llama.cpp`", "blk.0.ffn_down.weight"),
]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault[0].__name__}-{fault[1]}")
def test_the_gate_names_the_fault(gate, fault):
    plant, kind, *phrases = fault
    with pytest.raises(UserError) as refusal:
        gate(kind, plant)
    assert all(phrase in str(refusal.value) for phrase in phrases), refusal.value


def test_a_file_that_is_only_rewritten_passes(gate):
    assert "verdict.json" in gate("q8_0", lambda file: file.keys.update({"general.name": "renamed"})).files


def test_a_fault_that_the_writer_and_the_checker_share_is_caught_by_the_runtime(workspace, llama):
    workspace = workspace.with_own_code()
    edit(workspace.code("model/families/llama.py"), "gguf_interleaves_rope=True", "gguf_interleaves_rope=False")
    workspace.build(llama, "gguf-q8_0", options=SHORT_EVAL).refused("`logits` failed")
    assert not workspace.result("gguf-q8_0").exists()
