"""Rerankers as GGUF: the gate on their scores, and what `serve` answers beside sentence-transformers."""

import httpx2
import numpy as np
import pytest

from support import oracles, rerankers
from support.route import EMBEDDER, Route
from support.servers import served
from weightsmith.model.gguf.file import read_gguf
from weightsmith.records.loss import grade_loss

pytestmark = [pytest.mark.containers, pytest.mark.extended]

QUERY, DOCUMENTS = "Where do cats sleep?", ["A cat sleeps on the sofa.", "Rates rose again in March.", "In a box"]


def swapped_answers(file):
    file.tensors["cls.output.weight"] = np.ascontiguousarray(file.tensors["cls.output.weight"][::-1])


def other_prompt(file):
    file.keys["tokenizer.chat_template.rerank"] = file.keys["tokenizer.chat_template.rerank"].rstrip()


def mere_embedder(file):
    file.keys["qwen3.pooling_type"] = 3


FAULTS = {swapped_answers: "`scores` failed", other_prompt: "`rerank prompt` failed", mere_embedder: "`scores` failed"}


def plant_faults(route):
    for plant in FAULTS:
        route.plant("card", "gguf-f16", plant.__name__, plant)


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    root = tmp_path_factory.mktemp("rerankers")
    sources = {"card": rerankers.with_card(root / "card/source"), "own": rerankers.cross_encoder(root / "own/source")}
    return Route(root, sources, [(name, "gguf-f16") for name in sources], plant_faults, steps=EMBEDDER)


@pytest.mark.parametrize("name", ["card", "own"])
def test_a_miniature_passes_the_gate(route, name):
    assert "scores" in route.checks(name, "hf", "passed")
    assert {"scores", "rerank prompt", "tensors"} <= route.checks(name, "gguf-f16", "passed").keys()
    quality = route.verdicts[name, "gguf-f16"]["quality"]
    assert (grade_loss(quality), quality["order_agreement"] > 0.95) == ("negligible", True)


@pytest.mark.parametrize("plant", FAULTS)
def test_a_planted_fault_fails_it(route, plant):
    assert FAULTS[plant] in route.verdicts["card", f"gguf-f16+{plant.__name__}"]


def test_it_is_served_with_the_scores_of_sentence_transformers(route, workspace):
    folders = [route.root / "own/source", *(route.checkpoints[name].folder for name in ("own", "card"))]
    pairs = [(QUERY, document) for document in DOCUMENTS]
    own, own_kept, wanted = oracles.ask("reranker_scores", oracles.SENTENCE_TRANSFORMERS, folders=folders, pairs=pairs)
    assert own_kept == pytest.approx(own, rel=1e-4)
    workspace.build(route.root / "card/source", "gguf-f32", options={"eval": {"tokens": 64}}).ok()
    assert (workspace.record("gguf-f32")["passed"], workspace.record("gguf-f32")["loss"]) == (True, "negligible")
    assert "pipeline_tag: text-ranking" in (workspace.result("gguf-f32") / "README.md").read_text()
    with served(workspace, workspace.result("gguf-f32")) as client:
        request = {"query": QUERY, "documents": DOCUMENTS}
        results = httpx2.post(f"{client.base_url}rerank", json=request, trust_env=False, timeout=None).json()["results"]
    found = [each["relevance_score"] for each in sorted(results, key=lambda each: each["index"])]
    assert found == pytest.approx(wanted, rel=0.02)
    workspace.weightsmith("chat", workspace.result("gguf-f32")).refused("A reranker can't chat")


@pytest.mark.release
def test_a_quantised_one_keeps_its_classifier_in_float32(workspace, tmp_path):
    workspace.build(rerankers.with_card(tmp_path / "source"), "gguf-q4_0", options={"eval": {"tokens": 64}}).ok()
    assert read_gguf(workspace.gguf("q4_0")).tensors["cls.output.weight"].type.name == "F32"
