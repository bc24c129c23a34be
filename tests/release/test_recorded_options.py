"""A record states every setting that bears on the bytes, so that a later default changes no rebuild."""

from contextlib import chdir
from dataclasses import fields

import pytest

from weightsmith.host.config.options import BLOCKS
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
from weightsmith.records.options import stated

DESCRIBED = {"name": "n", "license": "mit", "base_model": "a/b"}
SETTINGS = {
    "hf": {"normalize": {"text_only": True, "variant": "base", "rope_factor": 4.0, "context": 512}},
    "gguf-q4_0": {
        "gguf": {"converter": "native", "mtp": True, **DESCRIBED},
        "quantize": {"method": "gptq", "tokens": 2048},
    },
    "gguf-auto": {
        "quantize": {"fit": "orin-nano-8gb-jp6.2"},
        "engine": {"context": 512, "batch": 2, "memory_gb": 3, "leave": "1GB", "kv_cache": "q8_0"},
    },
    "onnx-int4": {"onnx": {"converter": "native", "provider": "cuda", "block_size": 16, "keep_8bit": ["lm_head"]}},
    "trtllm-int4": {"trtllm": {"tensor_parallel": 2, "group_size": 128}},
    "mlc-q4f16_1": {"mlc": {"prefill_chunk": 256, "context": 512, "conv_template": "llama-3_1"}},
    "engine-llamacpp-q8_0": {"engine": {"device": "cpu", "prompt": 128, "cross_compile": False}},
}
# Any machine may rebuild a record, and its steps say where they ran. The mix is known only once it is chosen.
NOT_PLANNED = {("quantize", "device"), ("quantize", "mix")}


@pytest.fixture
def recorded(llama, own_cache, tmp_path):
    def call(target, options):
        with chdir(tmp_path):
            model = {"source": str(llama), "targets": [target], "options": options}
            return Plan({"models": {"m": model}}, Site("", online=False)).models["m"].recorded_options(target)

    return call


def test_these_settings_are_all_that_there_are():
    tried = {(block, key) for options in SETTINGS.values() for block in options for key in options[block]}
    # An option with a role names a file, which the record has by its digest.
    known = {(block, each.name) for block in BLOCKS for each in fields(BLOCKS[block]) if not each.metadata["role"]}
    assert {(block, key) for block, key in known if block != "eval"} == tried | NOT_PLANNED


@pytest.mark.parametrize("target", SETTINGS)
def test_what_the_user_sets_is_recorded(recorded, target):
    found = recorded(target, SETTINGS[target])
    for block, options in SETTINGS[target].items():
        assert found[block].items() >= options.items()


@pytest.mark.parametrize("target", ["gguf-q4_0", "onnx-int4", "trtllm-int4", "mlc-q4f16_1"])
def test_the_defaults_are_recorded_too(recorded, target):
    found = recorded(target, {"quantize": {"method": "gptq"}})
    for block in ("normalize", "quantize", target.partition("-")[0]):
        assert found[block].keys() >= stated(BLOCKS[block]()).keys() - {"device"}
    # Where these three are not set, they follow from the source.
    assert found[block].keys() >= SETTINGS[target][block].keys() - {"mtp", "context", "conv_template"}
