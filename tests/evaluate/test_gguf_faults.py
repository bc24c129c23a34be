"""Each fault is planted in a GGUF file that passes without it, which then goes through the gate's real steps."""

from pathlib import Path

import numpy as np
import pytest

from support import gate, miniatures, oracles
from support.ggufs import Editable
from support.steps import Normalized
from weightsmith.targets.gguf import convert

pytestmark = pytest.mark.containers

PYTHON_TAG = 778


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
    first, second = "blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"
    file.tensors[first], file.tensors[second] = file.tensors[second], file.tensors[first]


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


def added_stop_id(file):
    file.keys["tokenizer.ggml.eot_token_id"] = 11
    file.key_types["tokenizer.ggml.eot_token_id"] = file.key_types["tokenizer.ggml.eos_token_id"]


def lost_tensor(file):
    del file.tensors["blk.0.ffn_down.weight"]


def several(file):
    for plant in (wrong_epsilon, gate_and_up_swapped, added_stop_id):
        plant(file)


FAULTS = [
    (several, "q8_0", "`hyperparameters`", "blk.1.ffn_gate.weight", "blk.1.ffn_up.weight", "`stop ids`"),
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
    (added_stop_id, "f16", "`stop ids`", "stops where the source does not"),
    (lost_tensor, "f16", "`runs in llama.cpp`", "blk.0.ffn_down.weight"),
]


def only_renamed(file):
    file.keys["general.name"] = "renamed"


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """Stage by stage, so that each image starts once."""
    root, model = tmp_path_factory.mktemp("faults"), miniatures.llama32()
    # llama.cpp knows Llama 3's own stop tokens by their spelling, and so can't lose them.
    model.files["generation_config.json"]["eos_token_id"].append(PYTHON_TAG)
    checkpoint = Normalized(model.save(root / "llama"), root)
    files = {kind: checkpoint.gguf(kind) for kind in ("f16", "q8_0")} | {"q4_k_m": root / "q4_k_m.gguf"}
    oracles.llama_cpp("llama-quantize", checkpoint.gguf("bf16"), files["q4_k_m"], "Q4_K_M")
    (reference,) = gate.references([checkpoint])
    cases = [(plant, kind) for plant, kind, *_ in (*FAULTS, *((only_renamed, kind) for kind in files))]
    artifacts = [root / f"{plant.__name__}-{kind}" for plant, kind in cases]
    for (plant, kind), artifact in zip(cases, artifacts, strict=True):
        artifact.mkdir()
        plant(file := Editable(files[kind]))
        file.save(artifact / "model.gguf")
    jobs = [
        gate.lay_out(Path(f"{inputs['artifact']}.judge"), "evaluate.gguf.judge", **inputs)
        for inputs in gate.gguf_jobs([(artifact, checkpoint.folder, reference) for artifact in artifacts])
    ]
    return dict(zip(cases, map(gate.verdict, gate.run_judges(jobs)), strict=True))


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault[0].__name__}-{fault[1]}")
def test_the_gate_names_the_fault(verdicts, fault):
    plant, kind, *phrases = fault
    assert isinstance(verdicts[plant, kind], str)
    assert all(phrase in verdicts[plant, kind] for phrase in phrases), verdicts[plant, kind]


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_k_m"])
def test_a_file_that_is_only_rewritten_passes(verdicts, kind):
    assert {check["status"] for check in verdicts[only_renamed, kind]["checks"]} == {"passed"}


def test_a_fault_that_the_writer_and_its_map_share_is_caught_by_the_runtime(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "is_interleaved", lambda spec, name: False)
    checkpoint = Normalized(miniatures.llama32().save(tmp_path / "llama"), tmp_path)
    (artifact := tmp_path / "artifact").mkdir()
    checkpoint.gguf("q8_0").rename(artifact / "model.gguf")
    (verdict,) = gate.judge_all([("gguf-q8_0", artifact, checkpoint, *gate.references([checkpoint], tokens=64))])
    assert "`logits` failed" in verdict
    assert "`tensors`" not in verdict
