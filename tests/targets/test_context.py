"""An artifact's context ends where its runtime stops computing what the source does."""

import json
from types import SimpleNamespace

import pytest

from support import gate, miniatures
from support.ggufs import Editable
from support.steps import Normalized
from weightsmith.base.devices import parse_device
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import BUILDERS
from weightsmith.engines.sizing import size_engine
from weightsmith.host.serving.result import servable
from weightsmith.host.steps.engine_sizing import size_by_files
from weightsmith.model.config import read_spec
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.notes import Notes
from weightsmith.records.engine_options import EngineOptions

PLACES = {
    "trtllm-bf16": ("config.json", "max_position_embeddings"),
    "mlc-q4f32_1": ("mlc-chat-config.json", "context_window_size"),
    "vllm-int4": ("config.json", "max_position_embeddings"),
}


def phi3_4k():
    sizes = {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096}
    return miniatures.phi3(sliding_window=2047, rope_scaling=None, **sizes)


def context_of(checkpoint, target, **options):
    file, key = PLACES[target]
    return json.loads((checkpoint.convert(target, **options) / file).read_text())[key]


@pytest.mark.parametrize("model", [phi3_4k, lambda: miniatures.llama2("mistral", sliding_window=2047)])
def test_a_gguf_and_its_server_end_at_the_sliding_window(normalize, model):
    path = normalize(model()).gguf("f16")
    metadata = read_gguf(path).metadata
    assert metadata[f"{metadata['general.architecture']}.context_length"] == 2047
    assert servable({path.name: path}, "gguf-f16", None, None).model.context == 2047


def test_only_the_runtimes_that_ignore_the_window_end_there(normalize):
    checkpoint = normalize(phi3_4k())
    assert [context_of(checkpoint, target) for target in PLACES] == [2047, 2047, 4096]
    assert [context_of(checkpoint, "mlc-q4f32_1", context=asked) for asked in (1024, 4096)] == [1024, 2047]


def test_mlc_ends_where_long_rope_would_switch(normalize):
    assert context_of(normalize(miniatures.phi3()), "mlc-q4f32_1") == 256


def test_tensorrt_llm_refuses_a_window_that_it_could_end_at_only_with_another_attention_factor(normalize):
    with pytest.raises(UserError, match="a sliding window beside LongRoPE"):
        normalize(miniatures.phi3(sliding_window=2047)).convert("trtllm-bf16")


@pytest.mark.parametrize(("builder", "precision"), [("trtllm", "fp16"), ("mlc", "fp16"), ("llamacpp", "q8_0")])
def test_an_engine_ends_there_too(builder, precision):
    arguments = (read_spec(phi3_4k().config, Notes()), BUILDERS[builder], precision, parse_device("h100"))
    assert size_engine(*arguments, EngineOptions()).limits.context == 2047
    with pytest.raises(UserError, match="only up to 2047 tokens"):
        size_engine(*arguments, EngineOptions(context=4096))


@pytest.mark.containers
def test_the_gate_fails_a_context_that_goes_past_the_window(tmp_path):
    checkpoint = Normalized(phi3_4k().save(tmp_path / "source"), tmp_path)
    (reference,) = gate.references([checkpoint], tokens=64)
    cases = []
    for context in (2047, 4096):
        (folder := tmp_path / f"gguf-{context}").mkdir()
        file = Editable(checkpoint.gguf("f16"))
        file.keys["phi3.context_length"] = context
        file.save(folder / "model.gguf")
        cases.append(("gguf-f16", folder, checkpoint, reference))
        for target in ("trtllm-bf16", "mlc-q4f32_1"):
            path, key = checkpoint.convert(target) / PLACES[target][0], PLACES[target][1]
            path.write_text(path.read_text().replace(f'"{key}": 2047', f'"{key}": {context}'))
            cases.append((target, path.parent, checkpoint, reference))
    outcomes = gate.judge_all(cases)
    assert [outcome for outcome in outcomes[:3] if isinstance(outcome, str)] == []
    assert all("`context` failed" in outcome for outcome in outcomes[3:]), outcomes[3:]


@pytest.mark.parametrize(("asked", "context"), [(None, 4096), (1024, 2047)])
def test_an_mlc_engine_goes_past_the_window_only_if_its_artifact_slides(normalize, asked, context):
    checkpoint = normalize(miniatures.llama2("mistral", sliding_window=2047))
    folders = (checkpoint.folder, checkpoint.convert("mlc-q0f16", context=asked))
    manifests = [SimpleNamespace(files=[path.name for path in each.iterdir()], path=each.joinpath) for each in folders]
    sizing = size_by_files(
        dict(zip(("checkpoint", "artifact"), manifests, strict=True)),
        BUILDERS["mlc"],
        "fp16",
        parse_device("h100"),
        EngineOptions(),
    )
    assert sizing.limits.context == context
