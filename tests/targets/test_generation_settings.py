"""A source's generation settings and stop ids in each format, and the gate's checks on them."""

import json
import shutil

import numpy as np
import onnxruntime_genai as genai
import pytest

from support import gate, miniatures
from support.ggufs import Editable
from support.steps import Normalized, native_params
from weightsmith.model.gguf.file import read_gguf

GENERATION = "generation_config.json"
SAMPLED = {"do_sample": True, "temperature": 0.1, "top_k": 5, "top_p": 0.5, "repetition_penalty": 1.3}
GREEDY = {"do_sample": False, "temperature": 0.7}
RARE = SAMPLED | {"min_p": 0.2, "no_repeat_ngram_size": 3, "max_new_tokens": 9, "stop_strings": ["END"]}
FILES = {
    "onnx-fp32": "genai_config.json",
    "onnx-portable-fp32": GENERATION,
    "trtllm-bf16": GENERATION,
    "mlc-q4f32_1": "mlc-chat-config.json",
    "vllm-int4": GENERATION,
}


def generating(settings):
    model = miniatures.llama32()
    model.files[GENERATION] = settings
    return model


def sampling_keys(checkpoint):
    metadata = read_gguf(checkpoint.gguf("f16")).metadata
    return {key.rpartition(".")[2]: value for key, value in metadata.items() if key.startswith("general.sampling.")}


def stated(checkpoint, target):
    config = json.loads((checkpoint.convert(target) / FILES[target]).read_text())
    return config.get("search", config)


def test_a_gguf_samples_as_transformers_does(normalize):
    """llama.cpp PR 17120. Its own min_p, order and span of the penalty would each give other tokens."""
    keys = sampling_keys(normalize(generating(SAMPLED)))
    order = keys.pop("sequence").split(";")
    assert order.index("penalties") < order.index("temperature") < order.index("top_k") < order.index("top_p")
    wanted = {"temp": 0.1, "top_k": 5, "top_p": 0.5, "min_p": 0, "penalty_repeat": 1.3, "penalty_last_n": 131072}
    assert keys == pytest.approx(wanted)


def test_a_source_that_says_nothing_leaves_llama_cpps_defaults(normalize):
    assert sampling_keys(normalize(generating({}))) == {}


def test_a_greedy_source_is_greedy_in_the_runtimes_that_have_no_do_sample(normalize):
    checkpoint = normalize(generating(GREEDY))
    assert sampling_keys(checkpoint) == {"temp": 0}
    assert [stated(checkpoint, target)["temperature"] for target in ("mlc-q4f32_1", "vllm-int4")] == [0, 0]


@pytest.mark.parametrize(
    ("target", "named"),
    [
        ("gguf-f16", {"no_repeat_ngram_size", "max_new_tokens", "stop_strings"}),
        ("onnx-fp32", {"min_p", "max_new_tokens", "stop_strings"}),
        ("onnx-portable-fp32", set()),
        ("mlc-q4f32_1", {"top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size", "max_new_tokens"}),
        ("vllm-int4", {"no_repeat_ngram_size", "stop_strings"}),
        ("trtllm-bf16", set(RARE)),
    ],
)
def test_what_a_runtime_cannot_take_from_the_artifact_is_named(normalize, tmp_path, target, named):
    step, checkpoint = f"targets.{target.partition('-')[0]}.convert", normalize(generating(RARE)).folder
    job = gate.run_here(gate.lay_out(tmp_path / "job", step, native_params(target), checkpoint=checkpoint))
    warnings = " ".join(json.loads((job / "tmp/notes.json").read_text())["warnings"])
    assert {name for name in RARE if f" {name} " in warnings} == named


def generated_by_genai(folder):
    model = genai.Model(str(folder))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(np.array([[768, 40, 41]]))
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()


def test_genai_follows_the_lengths_the_ban_on_repeats_and_the_beams(normalize):
    plain, banned, beams = (
        generated_by_genai(normalize(generating({"min_length": 90, "max_length": 90} | more)).convert("onnx-fp32"))
        for more in ({}, {"no_repeat_ngram_size": 1}, {"num_beams": 3})
    )
    assert len(set(plain)) < len(plain) == len(set(banned)) == len(beams) == 90
    assert beams != plain


def drop(key):
    return lambda config: config.get("search", config).pop(key)


def put(key, value):
    return lambda config: config.get("search", config).update({key: value})


def stop_at_hash(config):
    if "conv_template" in config:
        config["conv_template"]["stop_token_ids"].append(2)
    else:
        config.get("model", config)["eos_token_id"].append(2)


SETTINGS_FAILED = "`generation settings` failed"
FAULTS = [
    *(("sampled", target, drop("temperature"), SETTINGS_FAILED) for target in FILES),
    *(("sampled", target, put("top_p", 0.9), SETTINGS_FAILED) for target in FILES),
    *(("sampled", target, stop_at_hash, "stops at 2 (#)") for target in FILES),
    ("greedy", "onnx-fp32", put("do_sample", True), SETTINGS_FAILED),
    *(("greedy", target, put("temperature", 0.7), SETTINGS_FAILED) for target in ("mlc-q4f32_1", "vllm-int4")),
    *(
        ("sampled", "gguf-f16", drop(f"general.sampling.{key}"), SETTINGS_FAILED)
        for key in ("temp", "top_k", "top_p", "min_p", "penalty_repeat", "penalty_last_n", "sequence")
    ),
    ("greedy", "gguf-f16", drop("general.sampling.temp"), SETTINGS_FAILED),
]


def planted(artifact, target, plant, copy):
    shutil.copytree(artifact, copy)
    if target in FILES:
        plant(config := json.loads((artifact / FILES[target]).read_text()))
        (copy / FILES[target]).write_text(json.dumps(config))
    else:
        plant((file := Editable(artifact / "model.gguf")).keys)
        file.save(copy / "model.gguf")
    return copy


@pytest.mark.containers
def test_the_gate_finds_lost_settings_and_wrong_stop_ids_in_every_format(tmp_path):
    checkpoints, right = {}, {}
    for name, settings in (("sampled", RARE), ("greedy", GREEDY)):
        checkpoints[name] = checkpoint = Normalized(
            generating(settings).save(tmp_path / name / "in"), tmp_path / name / "out"
        )
        right |= {(name, target): checkpoint.convert(target) for target in FILES}
        right[name, "gguf-f16"] = folder = tmp_path / name / "gguf"
        folder.mkdir()
        checkpoint.gguf("f16").rename(folder / "model.gguf")
    # The two have the same weights.
    (reference,) = gate.references([checkpoints["sampled"]], tokens=64)
    cases = [(target, artifact, checkpoints[name], reference) for (name, target), artifact in right.items()]
    for number, (name, target, plant, _) in enumerate(FAULTS):
        copy = planted(right[name, target], target, plant, tmp_path / f"fault-{number}")
        cases.append((target, copy, checkpoints[name], reference))
    outcomes = gate.judge_all(cases)
    assert [outcome for outcome in outcomes[: len(right)] if isinstance(outcome, str)] == []
    for (*case, phrase), outcome in zip(FAULTS, outcomes[len(right) :], strict=True):
        assert phrase in outcome, (case, outcome)


@pytest.mark.containers
def test_llama_cpp_stops_at_six_tokens_that_it_does_not_know(normalize, tmp_path):
    stops = [777, *range(800, 805)]
    checkpoint = normalize(generating({"eos_token_id": stops}))
    (folder := tmp_path / "gguf").mkdir()
    path = checkpoint.gguf("f16").rename(folder / "model.gguf")
    (verdict,) = gate.judge_all([("gguf-f16", folder, checkpoint, *gate.references([checkpoint], tokens=64))])
    assert {check["status"] for check in verdict["checks"]} == {"passed"}, verdict
    assert set(stops) <= set(normalize(path).json()["eos_token_id"])
