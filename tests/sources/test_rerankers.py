"""How a reranker is told from a text generator, and what is read and refused of one."""

import pytest

from support import miniatures, rerankers
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.reranker import read_reranker


def read(result):
    model = read_any_checkpoint(result.folder)
    return model, read_reranker(model.companions)


@pytest.mark.parametrize("card", [rerankers.CARD, '\ufeff---\r\npipeline_tag: "text-ranking"\r\n---\r\n'])
def test_a_card_makes_a_reranker_with_qwens_prompt(normalize, tmp_path, card):
    """llama.cpp#25447."""
    model, reranker = read(result := normalize(rerankers.with_card(tmp_path / "source", card)))
    assert (model.ranks, [reranker.yes], [reranker.no]) == (True, result.encode("yes"), result.encode("no"))
    ending = "<Query>: {query}\n<Document>: {document}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    assert reranker.prompt_with_marks(model.tokenizer).endswith(ending)
    assert "No file states this reranker's prompt" in result.notes
    assert read(normalize(result.folder))[1] == reranker


@pytest.mark.parametrize("card", ["---\npipeline_tag: text-generation\n---\n", "Use\npipeline_tag: text-ranking\n"])
def test_another_card_changes_nothing(normalize, tmp_path, card):
    assert not read_any_checkpoint(normalize(rerankers.with_card(tmp_path / "source", card)).folder).embeds


def test_a_cross_encoder_keeps_its_own_prompt_and_token(normalize, tmp_path):
    model, reranker = read(normalize(rerankers.cross_encoder(tmp_path / "source")))
    turns = "".join(
        f"<|im_start|>{turn}<|im_end|>\n" for turn in ("task\nJudge the find.", "asked\n{query}", "found\n{document}")
    )
    assert (reranker.prompt_with_marks(model.tokenizer), reranker.yes, reranker.no) == (f"{turns}Useful?", 40, None)


def test_a_reranker_that_cannot_be_scored_is_refused(refused, tmp_path):
    refused(rerankers.cross_encoder(tmp_path / "deaf", template="{{ messages[-1].content }}"), "its prompt is unknown")
    refused(rerankers.cross_encoder(tmp_path / "far", yes=799), "the id 799 is not in the tokenizer")
    for name, model, phrase in (
        ("mute", miniatures.qwen(3), "has no `yes` and `no`"),
        ("other", miniatures.qwen(2), "a reranker of the type `qwen2`"),
    ):
        (model.save(tmp_path / name) / "README.md").write_text(rerankers.CARD)
        refused(tmp_path / name, phrase)


def test_only_gguf_and_hf_hold_a_reranker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"source": str(rerankers.with_card(tmp_path / "source")), "targets": ["hf", "gguf-q8_0", "onnx-fp16"]}
    refusals = Plan({"models": {"m": settings}}, Site()).models["m"].refusals
    assert list(refusals) == ["onnx-fp16"]
    assert "reranker, which only gguf-* and hf" in refusals["onnx-fp16"]
