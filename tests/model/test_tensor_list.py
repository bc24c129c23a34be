"""The checkpoint as a list of tensors in the source's files, against the same one written out."""

import hashlib
import json
import shutil
import struct

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import gate, miniatures
from support.foreign import save_foreign
from support.steps import Normalized, assert_same_weights
from support.workspace import digests, sha256
from weightsmith.base import outputs
from weightsmith.model.tensor_list import LIST_FILE, read_tensors
from weightsmith.sources import canonical_weights
from weightsmith.targets.staging import CHANGED_FILE, loadable_folder

NORM, UP = "model.norm.weight", "model.layers.1.mlp.up_proj.weight"
Q = "model.layers.0.self_attn.q_proj"


def as_saved(folder):
    return miniatures.llama32().save(folder)


def sharded(folder):
    model = miniatures.llama32()
    model.weights = dict(reversed(model.weights.items()))
    return model.save(folder, shards=3)


def renamed(folder):
    model = miniatures.llama32()
    model.weights = {f"_orig_mod.{name}": values for name, values in model.weights.items()}
    return model.save(folder)


def with_second_head(folder):
    model = miniatures.llama32()
    model.weights["lm_head.weight"] = model.weights["model.embed_tokens.weight"].copy()
    return model.save(folder, shards=3)


def with_wide_norm(folder):
    model = miniatures.llama32()
    model.weights[NORM] = model.weights[NORM].astype("f4")
    return model.save(folder)


def with_adapter(folder):
    base = as_saved(folder.with_name("base"))
    folder.mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 4, "lora_alpha": 8}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    shapes = {"A": (4, 256), "B": (256, 4)}
    factors = {f"base_model.model.{Q}.lora_{name}.weight": np.ones(shape, "f4") for name, shape in shapes.items()}
    save_file(factors, folder / "adapter_model.safetensors")
    return folder


def with_header(folder, change):
    path = as_saved(folder) / "model.safetensors"
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = change(data[8:end])
    path.write_bytes(struct.pack("<Q", len(header)) + header + data[end:])
    return folder


def own_tensors(checkpoint):
    paths = [path for path in checkpoint.rglob("*.safetensors") if not path.is_symlink()]
    return sorted(name for path in paths for name in load_file(path))


def declared_digests(checkpoint, inputs):
    """What the host takes the checkpoint's files to be."""
    left = {
        path.rpartition("/")[2]: each for path, each in outputs.unwritten.items() if path.startswith(f"{checkpoint}/")
    }
    return digests(checkpoint) | {
        name: each["sha256"] or sha256(inputs / each["same_as"]) for name, each in left.items()
    }


def written_out(checkpoint, job):
    return gate.run_here(gate.lay_out(job, "targets.hf.convert", checkpoint=checkpoint))


@pytest.mark.parametrize("shard_bytes", [10**9, 10**6])
@pytest.mark.parametrize(
    ("save", "changed"),
    [
        (as_saved, []),
        (sharded, []),
        (renamed, []),
        (with_second_head, []),
        (with_wide_norm, [NORM]),
        (with_adapter, [f"{Q}.weight"]),
    ],
)
def test_only_what_changes_is_written_and_the_rest_is_as_if_it_were(save, changed, shard_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(canonical_weights, "SHARD_BYTES", shard_bytes)
    source = save(tmp_path / "source")
    whole, listed = Normalized(source, tmp_path / "whole"), Normalized(source, tmp_path / "listed", listed=True)
    assert own_tensors(listed.folder) == changed
    assert declared_digests(listed.folder, tmp_path / "listed/in") == digests(whole.folder)
    assert digests(gate.output(written_out(listed.folder, tmp_path / "hf"))) == digests(whole.folder)
    origins = [[(name, each.origin) for name, each in read_tensors(c.folder).items()] for c in (listed, whole)]
    assert origins[0] == origins[1]
    assert sha256(listed.gguf("q8_0")) == sha256(whole.gguf("q8_0"))

    folder = loadable_folder(listed.folder, tmp_path / "loadable")
    places = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    files = {path.name: load_file(path) for path in folder.glob("*.safetensors")}
    assert sum(map(len, files.values())) == len(places)
    assert_same_weights({name: files[file][name] for name, file in places.items()}, whole.weights)
    assert (CHANGED_FILE in files) == (save not in (as_saved, sharded))


def test_a_file_that_is_canonical_already_is_neither_hashed_nor_copied(normalize, llama, tmp_path, monkeypatch):
    canonical = normalize(llama).folder
    monkeypatch.setattr(hashlib, "sha256", None)
    folder = gate.output(written_out(normalize(canonical, listed=True).folder, tmp_path / "hf"))
    assert (folder / "model.safetensors").samefile(canonical / "model.safetensors")


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header + b" ",
        lambda header: json.dumps(json.loads(header) | {"__metadata__": {"step": 1}}).encode().ljust(8000),
        lambda header: b"\xef\xbb\xbf" + header + b" " * 5,
    ],
    ids=["misaligned", "a number in the metadata", "a byte order mark"],
)
def test_nothing_stays_in_a_file_that_other_readers_may_refuse(change, normalize, llama, tmp_path):
    assert digests(normalize(with_header(tmp_path / "odd", change), listed=True).folder) == digests(
        normalize(llama).folder
    )


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_listed_tensor_is_searched_for_nan(value, shards, refused, tmp_path):
    model = miniatures.llama32()
    model.weights[UP][-1, -1] = value
    refused(model.save(tmp_path / "source", shards=shards), f"{UP} holds NaN or infinity", listed=True)


def test_a_list_that_names_another_tensor_gives_no_folder(normalize, tmp_path):
    checkpoint = normalize(renamed(tmp_path / "source"), listed=True).folder
    listed = json.loads((checkpoint / LIST_FILE).read_text())
    places = listed["model.safetensors"]["places"]
    places[UP] = places[UP.replace("up_", "gate_")]
    (checkpoint / LIST_FILE).write_text(json.dumps(listed))
    assert "is not the checkpoint's file" in (written_out(checkpoint, tmp_path / "hf") / "error.txt").read_text()


@pytest.mark.containers
@pytest.mark.extended
def test_upstreams_converters_give_the_same_bytes_from_a_list(tmp_path):
    source = save_foreign(tmp_path, "granite")["granite"]
    other = shutil.copytree(source, tmp_path / "other")
    weights = {f"_orig_mod.{name}": values for name, values in load_file(source / "model.safetensors").items()}
    save_file(weights, other / "model.safetensors")
    checkpoints = [
        Normalized(folder, tmp_path / str(number), listed=number > 0)
        for number, folder in enumerate((source, source, other))
    ]
    steps = {"gguf": {"kind": "q8_0"}, "onnx": {"kind": "int4", "provider": "cpu", "block_size": 32}}
    jobs = [
        gate.lay_out(
            c.folder.with_name(name), f"targets.{name}.upstream", params | {"text_only": False}, checkpoint=c.folder
        )
        for name, params in steps.items()
        for c in checkpoints
    ]
    made = [digests(gate.output(job)) for job in gate.run_in("upstream", jobs)]
    assert made == [made[0]] * 3 + [made[3]] * 3
