"""Embedding models as GGUF: miniatures with each kind of tokenizer and pooling, and the real all-MiniLM-L6-v2."""

import numpy as np
import pytest

from support import embedders, oracles
from support.route import EMBEDDER, Route
from support.servers import served
from weightsmith.records.loss import grade_loss

pytestmark = [pytest.mark.containers, pytest.mark.extended]

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
FAULTS = {
    "pooling": ("uncased", "bert.pooling_type", 2, "`embeddings` failed"),
    "case": ("cased", "tokenizer.ggml.normalizer.lowercase", True, "`token ids` failed"),
    "end": ("unigram", "tokenizer.ggml.add_eos_token", False, "`token ids` failed"),
}


def plant_faults(route):
    for fault, (name, key, value, _) in FAULTS.items():
        route.plant(name, "gguf-f16", fault, lambda file, key=key, value=value: file.keys.update({key: value}))


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedders")
    cases = [(name, "gguf-f16") for name in embedders.MODELS]
    return Route(root, embedders.save_embedders(root), cases, plant_faults, steps=EMBEDDER)


@pytest.mark.parametrize("name", embedders.MODELS)
def test_a_miniature_passes_the_gate(route, name):
    assert "embeddings" in route.checks(name, "hf", "passed")
    assert {"embeddings", "tensors"} <= route.checks(name, "gguf-f16", "passed").keys()
    assert route.checks(name, "gguf-f16", "warning").keys() == (set() if name == "cased" else {"token ids"})
    quality = route.verdicts[name, "gguf-f16"]["quality"]
    assert (quality["least_cosine"] > 0.9999, grade_loss(quality)) == (True, "negligible")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_it(route, fault):
    name, *_, phrase = FAULTS[fault]
    assert phrase in route.verdicts[name, f"gguf-f16+{fault}"]


@pytest.mark.release
def test_the_real_minilm_gives_the_vectors_of_sentence_transformers(workspace):
    run = workspace.build(MINILM, "gguf-f16", "hf", options={"eval": {"tokens": 512}}).ok()
    record = workspace.record("gguf-f16")
    assert (record["passed"], record["loss"], record["quality"]["least_cosine"] > 0.9999) == (True, "negligible", True)
    assert "leaves out 2 of the source's tensors: pooler.dense.bias" in run.output
    assert "pipeline_tag: feature-extraction" in (workspace.result("gguf-f16") / "README.md").read_text()
    texts = ["A cat sleeps on the sofa.", "Interest rates rose again in March, the bank said."]
    wanted = oracles.ask("sentence_vectors", oracles.SENTENCE_TRANSFORMERS, folder=workspace.result("hf"), texts=texts)
    found = oracles.ask("llama_cpp_vectors", image="llamacpp", file=workspace.gguf("f16"), texts=texts)
    assert np.einsum("ij,ij->i", wanted, found).min() > 0.9999
    with served(workspace, workspace.result("gguf-f16")) as client:
        given = [each.embedding for each in client.embeddings.create(model="m", input=texts).data]
    assert np.einsum("ij,ij->i", wanted, given).min() > 0.9999
    workspace.weightsmith("chat", workspace.result("gguf-f16")).refused("An embedding model can't chat")
    shown = workspace.weightsmith("inspect", MINILM).ok().output
    assert all(line in shown for line in ("gguf-*: upstream.", "onnx-*: impossible. This is an embedding model"))
