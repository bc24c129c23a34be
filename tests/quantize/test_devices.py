"""Calibration gives the same on any number of threads, and each step says where it could not use the GPU."""

import json
from dataclasses import asdict

import pytest

from support import gate, miniatures, oracles
from support.kernel import kernel_folder
from support.recent import save_recent
from weightsmith.base.step import NOTES_FILE
from weightsmith.evaluate.exams.exam import Exam
from weightsmith.targets.vllm.format import VLLM

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A hybrid with experts, whose widths take several tiles."""
    return save_recent(tmp_path_factory.mktemp("devices"), "nemotron_h_moe")


def test_calibration_gives_the_same_bytes_on_any_number_of_threads(folders, normalize):
    folders = [normalize(miniatures.llama32(intermediate_size=1056, num_hidden_layers=1)).folder, *folders.values()]
    for digests in oracles.ask("calibration_threads", folders=folders, kernel=kernel_folder(), thread_counts=[1, 3]):
        assert len(set(digests)) == 1


def test_tensors_as_strict_as_a_gpus_give_the_same_results(folders, normalize):
    folders = [normalize(miniatures.llama32(num_hidden_layers=1)).folder, *folders.values()]
    kinds = ("logits", "answers", "text", "sensitivities", "codes", "losses")
    for errors, calls in oracles.ask("stand_in_gpu", folders=folders, kernel=kernel_folder()):
        assert errors == pytest.approx(dict.fromkeys(kinds, 0), abs=1e-4)
        assert calls > 1000


def test_calibrating_and_answering_as_the_source_warn_of_an_unusable_gpu(normalize, tmp_path):
    checkpoint = normalize(miniatures.llama32(num_hidden_layers=1)).folder
    (exam := tmp_path / "exam").mkdir()
    Exam([], []).save(exam)
    (text := tmp_path / "given").mkdir()
    (text / "text.txt").write_text("A short text.")
    given = {"checkpoint": checkpoint, "calibration": text}
    measured = given | {"sensitivity": tmp_path / "sensitivity/out", "kernel": kernel_folder()}
    jobs = [
        gate.lay_out(tmp_path / "sensitivity", "quantize.sensitivity", **given),
        gate.lay_out(tmp_path / "round", "quantize.round", asdict(VLLM.scheme("int4", None)), **measured),
        gate.lay_out(tmp_path / "losses", "targets.gguf.auto.measure", map=gate.gguf_map(checkpoint), **measured),
        gate.lay_out(tmp_path / "text", "quantize.text", {"tokens": 1}, checkpoint=checkpoint),
        gate.lay_out(
            tmp_path / "answers", "evaluate.reference.sit", artifact=checkpoint, checkpoint=checkpoint, exam=exam
        ),
    ]
    oracles.ask("unusable_gpu", runner=gate.__file__, jobs=jobs)
    for job in jobs:
        (warning,) = json.loads((gate.output(job).parent / NOTES_FILE).read_text())["warnings"]
        assert warning.endswith("ran on the CPU. PyTorch says: no kernel image is available")
