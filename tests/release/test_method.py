"""A record names the method that ran, and is rebuilt with the option that runs it."""

from types import SimpleNamespace

import pytest

from weightsmith.records.notes import StepNotes
from weightsmith.release.reproduce.rebuild_config import known_options
from weightsmith.release.results.method import method_of
from weightsmith.targets.formats import ARTIFACTS

OURS, THEIRS = ("quantize.text", "quantize.round"), ("targets.gguf.imatrix", "targets.gguf.quantize")
K_QUANTS = {"Q4_K": 0.9, "F32": 0.1}


def steps_named(names, **notes):
    return [SimpleNamespace(step=name, notes=StepNotes(**notes)) for name in names]


def asked_for(method, steps):
    record = SimpleNamespace(options={"quantize": {"method": method}}, steps=steps)
    return known_options(record)[0]["quantize"]["method"]


@pytest.mark.parametrize(
    ("target", "steps", "types", "asked", "recorded"),
    [
        ("gguf-q4_k_m", steps_named(OURS), K_QUANTS, "gptq", "gptq"),
        ("vllm-int4", steps_named(OURS), {}, "gptq", "gptq"),
        ("gguf-iq1_s", steps_named(["quantize.text", *THEIRS]), {"IQ1_S": 1}, "gptq", "imatrix"),
        ("gguf-q4_k_m", steps_named(THEIRS), K_QUANTS, "rtn", "imatrix"),
        ("gguf-q4_k_m", steps_named(THEIRS[1:]), K_QUANTS, "rtn", "rtn"),
        ("gguf-q4_k_m", steps_named(OURS), {"F16": 0.9, "Q8_0": 0.1}, "gptq", "rtn"),
        ("gguf-tq2_0", steps_named(THEIRS), {"TQ2_0": 0.9, "Q6_K": 0.1}, "rtn", "rtn"),
        ("vllm-int4", steps_named(OURS, nothing_calibrated=True), {}, "gptq", "rtn"),
    ],
)
def test_the_method_is_the_one_that_shaped_the_weights_and_a_rebuild_asks_for_the_same_steps(
    target, steps, types, asked, recorded
):
    assert method_of(ARTIFACTS[target], steps, types) == recorded
    assert asked_for(recorded, steps) == asked


def test_an_older_record_that_says_gptq_of_an_importance_matrix_is_rebuilt_as_it_says():
    assert asked_for("gptq", steps_named(THEIRS)) == "gptq"
