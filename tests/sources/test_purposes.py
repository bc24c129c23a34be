"""What is read of an embedding model, and how any other kind of model is named and refused."""

import pytest

from support import miniatures
from support.embedders import sentence_transformers_files, write_files
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
from weightsmith.model.checkpoint import read_any_checkpoint


@pytest.fixture
def embedder(tmp_path):
    def save(pooling="last", *modules, **changes):
        folder = miniatures.qwen(3).save(tmp_path / "embedder")
        return write_files(folder, sentence_transformers_files(pooling, *modules) | changes)

    return save


def test_a_family_with_pooling_is_an_embedding_model_and_keeps_its_prompts(normalize, embedder):
    result = normalize(embedder(**{"config_sentence_transformers.json": {"prompts": {"query": "Query: ", "text": ""}}}))
    model = read_any_checkpoint(result.folder)
    assert (model.embeds, model.pooling) == (True, "lasttoken")
    assert "{'query': 'Query: '}" in result.notes


def test_the_newer_spelling_of_the_pooling_gives_the_same_checkpoint(normalize, embedder):
    older = normalize(embedder("mean")).json("1_Pooling/config.json")
    newer = embedder(**{"1_Pooling/config.json": {"embedding_dimension": 64, "pooling_mode": "mean"}})
    assert normalize(newer).json("1_Pooling/config.json") == older


@pytest.mark.parametrize(
    ("arguments", "changes", "phrase"),
    [
        (["max"], {}, "it pools by max_tokens"),
        (["mean", "Dense", "Normalize"], {}, "runs Transformer, Pooling, Dense, Normalize"),
        ([], {"modules.json": {"0": "Transformer"}}, "must be a list"),
        ([], {"sentence_bert_config.json": {"do_lower_case": True}}, "lower-cases"),
    ],
)
def test_what_llama_cpp_cannot_do_after_the_transformer_is_refused(refused, embedder, arguments, changes, phrase):
    refused(embedder(*arguments, **changes), phrase)


def test_only_gguf_and_hf_hold_an_embedding_model(embedder, tmp_path, monkeypatch):
    def refusals(*targets, **options):
        settings = {"source": str(embedder()), "targets": list(targets), "options": options}
        return Plan({"models": {"m": settings}}, Site()).models["m"].refusals

    monkeypatch.chdir(tmp_path)
    found = refusals("hf", "gguf-q8_0", "onnx-fp16", "vllm-fp8", "mlc-q0f16")
    assert list(found) == ["onnx-fp16", "vllm-fp8", "mlc-q0f16"]
    assert all("only gguf-* and hf" in message for message in found.values())
    assert "has no logits" in refusals("gguf-f16", eval={"max_kl": 0.1})["gguf-f16"]
    assert "is not calibrated" in refusals("gguf-q4_0", quantize={"method": "gptq"})["gguf-q4_0"]


@pytest.mark.parametrize(
    ("model_type", "name", "more", "kind"),
    [
        ("bert", "BertModel", {}, "is an encoder, and nothing says how its tokens are pooled"),
        ("bert", "BertForMaskedLM", {}, "a masked language model"),
        ("t5", "T5ForConditionalGeneration", {"is_encoder_decoder": True}, "is an encoder-decoder"),
        ("whisper", "WhisperForConditionalGeneration", {}, "a speech recogniser"),
        ("clip", "CLIPModel", {}, "matches images with texts"),
        ("novel", "NovelModel", {}, "is not known as a text generator or an embedding model"),
    ],
)
def test_another_kind_of_model_is_refused_as_what_it_is(refused, model_type, name, more, kind):
    refused(miniatures.llama32(model_type=model_type, architectures=[name], **more), kind)


def test_a_model_without_a_tokenizer_is_named_before_that_is_missed(refused):
    model = miniatures.llama32(model_type="vit", architectures=["ViTForImageClassification"])
    model.files = {}
    refused(model, "an image classifier")
    model.config, model.files = {}, {"model_index.json": {}}
    refused(model, "a diffusion pipeline")
