"""Stop ids and generation settings on their way into the canonical checkpoint, and the gate's check on that."""

import json
import shutil

import pytest

from support import gate, miniatures

GENERATION = "generation_config.json"
HASH, END_OF_TEXT, END_OF_TURN = 2, 769, 777
SETTINGS = {"do_sample": True, "temperature": 0.1, "top_k": 5, "top_p": 0.5, "repetition_penalty": 1.3}
RARE = {"typical_p": 0.9, "stop_strings": ["END"], "bad_words_ids": [[7, 8]], "forced_eos_token_id": END_OF_TEXT}


def stale(stop_id=HASH, generation=None):
    """As a model is left whose vocabulary was replaced."""
    model = miniatures.llama32(eos_token_id=stop_id)
    model.files[GENERATION] = {"eos_token_id": END_OF_TEXT} if generation is None else generation
    return model


def settings_of(checkpoint):
    ids = ("bos_token_id", "eos_token_id", "pad_token_id")
    return {name: value for name, value in checkpoint.json(GENERATION).items() if name not in ids}


@pytest.mark.parametrize("stop_id", [HASH, [HASH, END_OF_TEXT], 128001])
def test_a_stop_id_that_transformers_does_not_follow_is_left_out(normalize, stop_id):
    """mlx-lm PR 1414."""
    checkpoint = normalize(stale(stop_id))
    assert checkpoint.json()["eos_token_id"] == checkpoint.json(GENERATION)["eos_token_id"] == [769, 777]
    assert "does not stop there" in checkpoint.notes


def test_a_generation_config_without_stop_ids_also_hides_those_of_the_config(normalize):
    assert normalize(stale(generation={"top_k": 5})).json()["eos_token_id"] == END_OF_TURN


def test_an_ordinary_token_at_which_transformers_stops_is_a_stop_id(normalize):
    assert HASH in normalize(stale(END_OF_TEXT, {"eos_token_id": HASH})).json()["eos_token_id"]
    del (model := stale()).files[GENERATION]
    assert HASH in normalize(model).json()["eos_token_id"]


def test_a_passed_on_config_loses_its_stale_stop_id_too(normalize):
    model = stale()
    model.config |= {"model_type": "granite", "architectures": ["GraniteForCausalLM"]}
    assert normalize(model).json()["eos_token_id"] == END_OF_TEXT


def test_a_followed_stop_id_without_a_token_is_refused(refused):
    refused(stale(generation={"eos_token_id": 5000}), GENERATION, "the stop id 5000 is not in the tokenizer")


def test_every_setting_is_carried_from_the_file_that_transformers_reads(normalize):
    model = stale(generation=SETTINGS | RARE | {"use_cache": False})
    model.config["min_p"] = 0.3
    assert settings_of(normalize(model)) == SETTINGS | RARE
    del model.files[GENERATION]
    assert settings_of(normalize(model)) == {"min_p": 0.3}


def test_a_value_that_nothing_can_follow_is_named(normalize):
    checkpoint = normalize(stale(generation={"temperature": "hot", "top_p": float("nan"), "top_k": -1}))
    assert settings_of(checkpoint) == {"top_k": 0}
    assert "`temperature` is 'hot'" in checkpoint.notes
    assert "`top_p` is nan" in checkpoint.notes


@pytest.mark.parametrize("settings", [SETTINGS | {"max_new_tokens": 9, "suppress_tokens": [5]}, {"do_sample": False}])
def test_a_gguf_source_keeps_its_settings(normalize, settings):
    assert settings_of(normalize(normalize(stale(generation=settings)).gguf("f16"))) == settings


@pytest.mark.containers
def test_the_gate_finds_lost_settings_and_wrong_stop_ids_in_the_checkpoint(normalize, tmp_path):
    source = stale(generation=SETTINGS | RARE | {"eos_token_id": END_OF_TEXT}).save(tmp_path / "source")
    checkpoint = normalize(source)
    faults = {
        "": {},
        "The checkpoint stops at 2 (#)": {"eos_token_id": [HASH, END_OF_TEXT, END_OF_TURN]},
        "temperature is not set in the checkpoint": {"temperature": None},
        "bad_words_ids is not set in the checkpoint": {"bad_words_ids": None},
        "do_sample is False in the checkpoint": {"do_sample": False},
        "min_p is 0.1 in the checkpoint, and not set": {"min_p": 0.1},
    }
    jobs = []
    for number, changes in enumerate(faults.values()):
        copy = shutil.copytree(checkpoint.folder, tmp_path / f"checkpoint-{number}")
        changed = {name: value for name, value in (checkpoint.json(GENERATION) | changes).items() if value is not None}
        (copy / GENERATION).write_text(json.dumps(changed))
        inputs = {"source": source, "checkpoint": copy}
        jobs.append(gate.lay_out(tmp_path / f"job-{number}", "evaluate.source.judge", **inputs))
    right, *wrong = map(gate.verdict, gate.run_in("reference", jobs))
    assert isinstance(right, dict), right
    for phrase, failure in zip(list(faults)[1:], wrong, strict=True):
        assert phrase in failure
