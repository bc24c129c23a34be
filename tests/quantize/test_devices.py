"""Calibration gives the same on any number of threads, and each step says where it could not use the GPU."""

import json

import pytest

from support import gate, miniatures, oracles, tokenizers
from weightsmith.base.step import NOTES_FILE
from weightsmith.evaluate.exams.exam import Exam

pytestmark = pytest.mark.containers


def test_a_model_outside_the_families_is_calibrated_alike_on_any_number_of_threads(normalize, tmp_path):
    model = miniatures.llama32(model_type="granite", architectures=["GraniteForCausalLM"], intermediate_size=1000)
    (inputs := tmp_path / "inputs").mkdir()
    (inputs / "checkpoint").symlink_to(normalize(model).folder)
    (inputs / "calibration").mkdir()
    (inputs / "calibration/text.txt").write_text("\n".join(tokenizers.corpus())[:2500])
    assert len(set(oracles.ask("calibration_threads", inputs=inputs, thread_counts=[1, 2, 3]))) == 1


def test_writing_the_text_and_answering_as_the_source_warn_of_an_unusable_gpu(normalize, tmp_path):
    checkpoint = normalize(miniatures.llama32()).folder
    (exam := tmp_path / "exam").mkdir()
    Exam([], []).save(exam)
    jobs = [
        gate.lay_out(tmp_path / "text", "quantize.text", {"tokens": 1}, checkpoint=checkpoint),
        gate.lay_out(
            tmp_path / "answers", "evaluate.reference.sit", artifact=checkpoint, checkpoint=checkpoint, exam=exam
        ),
    ]
    oracles.ask("unusable_gpu", runner=gate.__file__, jobs=jobs)
    for job in jobs:
        (warning,) = json.loads((gate.output(job).parent / NOTES_FILE).read_text())["warnings"]
        assert warning.endswith("ran on the CPU. PyTorch says: no kernel image is available")
