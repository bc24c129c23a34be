"""On files that llama.cpp's own tools have made."""

import json

import gguf
import numpy as np
import pytest

from support import gate, miniatures, oracles
from support.ggufs import Editable
from support.steps import Normalized
from support.workspace import Workspace

pytestmark = pytest.mark.containers

CALIBRATED = ("weightsmith.calibrated", True)
ROW = ("blk.1.ffn_up.weight", 300)


def noise_like(values):
    return 0.4 * values.std() * np.random.default_rng(0).standard_normal(values.shape)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """llama.cpp's converter knows a tokenizer by its hash, and this kind needs none."""
    folder = tmp_path_factory.mktemp("audit")
    source = miniatures.llama2(rope_scaling=miniatures.LLAMA32_ROPE, max_position_embeddings=131072).save(
        folder / "llama"
    )
    oracles.upstream_ggufs((source, "q8_0", folder / "q8_0.gguf"), (source, "f16", folder / "f16.gguf"))
    oracles.llama_cpp("llama-quantize", folder / "f16.gguf", folder / "q4_k_m.gguf", "Q4_K_M")
    noisy = Editable(folder / "f16.gguf")
    noisy.tensors[ROW[0]] += noise_like(noisy.tensors[ROW[0]])
    oracles.llama_cpp("llama-quantize", noisy.save(folder / "noisy.gguf"), folder / "noisy-q6_k.gguf", "Q6_K")
    return folder


def test_the_command_accepts_their_file_and_names_an_altered_row(theirs, tmp_path):
    workspace = Workspace.create(tmp_path)
    run = workspace.weightsmith("audit", theirs / "q4_k_m.gguf", "--source", theirs / "llama").ok()
    assert "verdict: comes from the source" in run.output
    file = Editable(theirs / "q4_k_m.gguf")
    file.tensors[ROW[0]][ROW[1]] = file.tensors[ROW[0]][0]
    run = workspace.weightsmith("audit", file.save(tmp_path / "altered.gguf"), "--source", theirs / "llama")
    run.refused("tensors: differs", "blk.1.ffn_up.weight differs", "row 300", "tokenizer: matches")
    file = Editable(theirs / "q4_k_m.gguf")
    with_noise(slice(3))(file)
    file.keys["acme.note"] = "new"
    run = workspace.weightsmith("audit", file.save(tmp_path / "weighted.gguf"), "--source", theirs / "llama")
    run.refused("verdict: inconclusive", "and so could an edit", "were not compared: acme.note")
    workspace.weightsmith("audit", theirs / "llama/config.json", "--source", theirs / "llama").refused(
        "not a GGUF file"
    )
    assert not list(workspace.folder.iterdir())


def flip_one_weight(file):
    file.tensors[ROW[0]][ROW[1], 40] ^= 0x88


def set_key(key, change):
    return lambda file: file.keys.update({key: change(file.keys.get(key))})


def as_control(id_):
    return set_key("tokenizer.ggml.token_type", lambda types: [*types[:id_], 3, *types[id_ + 1 :]])


def with_noise(rows, claim=("quantize.imatrix.file", "imatrix.gguf"), share=1):
    """A share of 40% of it, and the claim of an importance matrix or of our calibration."""

    def plant(file):
        values = gguf.dequantize(file.tensors[ROW[0]], file.tensor_types[ROW[0]])
        values[rows] += share * noise_like(values[rows])
        file.tensor_types[ROW[0]] = gguf.GGMLQuantizationType.Q5_1
        file.tensors[ROW[0]] = gguf.quantize(values, file.tensor_types[ROW[0]])
        file.keys.update([claim])

    return plant


FAULTS = [
    ("q8_0", as_control(400), "tokenizer", "is CONTROL"),
    ("q8_0", set_key("tokenizer.ggml.eom_token_id", lambda _: 400), "tokenizer", "stops where the source does not"),
    ("q8_0", set_key("tokenizer.ggml.fim_sep_token_id", lambda _: 400), "tokenizer", "no such role"),
    ("q8_0", set_key("tokenizer.ggml.some_day", lambda _: 1), "tokenizer", "can change what llama.cpp does"),
    ("q8_0", set_key("llama.attention.scale", lambda _: 0.5), "settings and rope", "llama.attention.scale is 0.5"),
    ("q8_0", set_key("general.sampling.temp", lambda _: 9.0), "settings and rope", "general.sampling.temp"),
    ("q8_0", set_key("general.author", lambda _: "anyone"), None, ""),
    ("q4_k_m", with_noise(slice(None)), "tensors", "blk.1.ffn_up.weight differs"),
    # Our calibration moves a whole matrix further than an importance matrix does, but not without limit.
    ("q4_k_m", with_noise(slice(None), share=0.5), "tensors", "blk.1.ffn_up.weight differs"),
    ("q4_k_m", with_noise(slice(None), CALIBRATED, share=0.5), None, ""),
    ("q4_k_m", with_noise(slice(None), CALIBRATED), "tensors", "blk.1.ffn_up.weight differs"),
    (
        "noisy-q6_k",
        set_key("quantize.imatrix.file", lambda _: "imatrix.gguf"),
        "tensors",
        "blk.1.ffn_up.weight differs",
    ),
    ("q8_0", None, None, ""),
    ("f16", None, None, ""),
    ("q8_0", flip_one_weight, "tensors", "blk.1.ffn_up.weight differs"),
    ("q4_k_m", flip_one_weight, "tensors", "row 300"),
    ("q8_0", lambda file: file.tensors.pop("blk.0.attn_v.weight"), "tensors", "blk.0.attn_v.weight is missing"),
    ("q8_0", lambda file: file.tensors.pop("rope_freqs.weight"), "settings and rope", "rope scaling or theta"),
    ("q8_0", lambda file: file.keys.pop("llama.embedding_length"), "settings and rope", "hidden_size"),
    ("q8_0", set_key("tokenizer.ggml.tokens", lambda t: [*t[:400], t[401], t[400], *t[402:]]), "tokenizer", "400"),
    (
        "q8_0",
        set_key("tokenizer.ggml.scores", lambda scores: [-score for score in scores]),
        "tokenizer",
        "the file gives",
    ),
    ("q8_0", set_key("tokenizer.ggml.add_bos_token", lambda _: False), "tokenizer", "before and after a text"),
    ("q8_0", set_key("tokenizer.ggml.eos_token_id", lambda _: 7), "tokenizer", "is token 7"),
    ("q8_0", set_key("tokenizer.chat_template", lambda t: f"{t or ''}{{# x #}}"), "chat template", "{# x #}"),
]


def test_each_kind_of_difference_is_named_and_nothing_else(theirs, tmp_path):
    checkpoint, jobs = Normalized(theirs / "llama", tmp_path / "normalized").folder, []
    for number, (kind, plant, *_) in enumerate(FAULTS):
        file = Editable(theirs / f"{kind}.gguf")
        if plant:
            plant(file)
        (folder := tmp_path / f"file-{number}").mkdir()
        file.save(folder / "model.gguf")
        jobs.append(
            gate.lay_out(
                tmp_path / f"job-{number}",
                "evaluate.gguf.audit",
                checkpoint=checkpoint,
                artifact=folder,
                map=gate.gguf_map(checkpoint),
            )
        )
    gate.run_in("reference", jobs)
    for job, (_, _, subject, phrase) in zip(jobs, FAULTS, strict=True):
        found = {k: v for k, v in json.loads((job / "out/audit.json").read_text())["differences"].items() if v}
        assert list(found) == ([subject] if subject else []), found
        assert phrase in " ".join(found.get(subject, ())), found
