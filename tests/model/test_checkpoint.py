import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import miniatures, oracles
from support.steps import assert_same_weights
from support.workspace import digests
from weightsmith.evaluate.reference.probes import HARD_STRINGS
from weightsmith.sources import canonical_weights


def test_it_depends_on_content_alone(normalize, tmp_path):
    model = miniatures.llama32()
    single = normalize(model)
    assert_same_weights(single.weights, model.weights)
    model.weights = dict(reversed(model.weights.items()))
    model.config |= {"_name_or_path": "/home/someone", "transformers_version": "4.1"}
    assert digests(normalize(model.save(tmp_path / "sharded", shards=3)).folder) == digests(single.folder)


def test_a_large_model_is_sharded_in_sorted_order(normalize, monkeypatch):
    monkeypatch.setattr(canonical_weights, "SHARD_BYTES", 1_000_000)
    model = miniatures.llama32()
    sharded = normalize(model)
    places = sharded.json("model.safetensors.index.json")["weight_map"]
    assert list(places) == sorted(model.weights)
    assert list(places.values()) == sorted(places.values())
    assert len(set(places.values())) == 4
    assert_same_weights(sharded.weights, model.weights)


@pytest.mark.containers
@pytest.mark.parametrize(("version", "packages"), [("4", oracles.TRANSFORMERS_4), ("5", None)])
def test_transformers_reads_it_as_it_reads_the_source(version, packages, normalize, llama, tmp_path):
    model = miniatures.llama32()
    model.config["rope_parameters"] = model.config.pop("rope_scaling") | {"rope_theta": model.config.pop("rope_theta")}
    # This class would replace the pre-tokenizer with its own.
    model.files["tokenizer_config.json"]["tokenizer_class"] = "GPT2Tokenizer"
    folders = [llama, normalize(model).folder]
    source, ours = oracles.ask(
        "load_folders", packages, folders=folders, ids=list(range(99)), strings=HARD_STRINGS, output=tmp_path
    )
    assert ours == source
    assert (ours["version"][0], ours["unloaded"]) == (version, [])
    raw = Tokenizer.from_str(json.dumps(model.files["tokenizer.json"]))
    assert ours["token_ids"] == [raw.encode(text).ids for text in HARD_STRINGS]
    assert np.array_equal(np.load(tmp_path / "logits-0.npy"), np.load(tmp_path / "logits-1.npy"))
