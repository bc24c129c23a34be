"""A matrix counts as calibrated only if its input was measured."""

from dataclasses import asdict
from types import SimpleNamespace

import pytest

from support import gate, miniatures
from weightsmith.quantize.round import measurement_notes
from weightsmith.records.notes import StepNotes
from weightsmith.release.results.evaluation import is_calibrated
from weightsmith.targets.formats import ARTIFACTS

TASKS = {"mlp": ["mlp.up_proj"], "expert": ["experts.3.down_proj"]}


def test_a_native_model_is_not_rounded_without_its_measurements(normalize, tmp_path):
    (moments := tmp_path / "moments").mkdir()
    scheme = asdict(ARTIFACTS["vllm-int4"].format.scheme("int4", None))
    inputs = {"checkpoint": normalize(miniatures.llama32()).folder, "moments": moments}
    assert "was never measured" in gate.verdict(
        gate.run_here(gate.lay_out(tmp_path / "job", "quantize.round", scheme, **inputs))
    )


def test_an_expert_that_no_token_reached_is_named(tmp_path):
    assert measurement_notes(TASKS, tmp_path, is_native=False).nothing_calibrated
    (tmp_path / "mlp.safetensors").touch()
    notes = measurement_notes(TASKS, tmp_path, is_native=False)
    assert not notes.nothing_calibrated
    assert notes.warnings[0].startswith("1 of 2 matrices are not calibrated")
    assert "experts.3.down_proj" in notes.warnings[0]


@pytest.mark.parametrize(
    ("target", "types", "notes", "wanted"),
    [
        ("gguf-q4_k_m", {"Q4_K": 0.9, "F32": 0.1}, StepNotes(), True),
        ("gguf-q4_k_m", {"F16": 0.9, "Q8_0": 0.1}, StepNotes(), False),
        ("gguf-tq2_0", {"TQ2_0": 0.9, "Q6_K": 0.1}, StepNotes(), False),
        ("vllm-int4", {}, StepNotes(nothing_calibrated=True), False),
    ],
)
def test_a_result_is_calibrated_only_if_a_measurement_shaped_its_weights(target, types, notes, wanted):
    steps = [SimpleNamespace(step="quantize.text", notes=notes)]
    assert is_calibrated(ARTIFACTS[target], steps, types) == wanted
