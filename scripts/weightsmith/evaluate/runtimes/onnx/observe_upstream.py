"""The step that runs a folder of the ONNX builder's. Only GenAI knows the inputs of every graph that it makes."""

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.observed import Observed, ProcessorLoad, measure, note_speed, sample_window
from weightsmith.evaluate.runtimes.onnx.genai import GenAi, with_genai


def run(job: Job) -> None:
    load = ProcessorLoad()
    (graph,) = job.inputs.glob("*/model.onnx")
    expected, runtime = read_expected(job.inputs / "reference"), GenAi(graph.parent, job.threads)
    # GenAI takes no positions, and so can't be sent past long rope's original context.
    windows = [window for window in expected.windows if not window.start]
    quality = measure(expected, windows, lambda window: [runtime.prefill(window.ids)], job, "ONNX Runtime GenAI")
    sample = sample_window(windows[0], runtime.prefill(windows[0].ids), "float32", job.output)
    answers = runtime.answers(expected.questions)
    observed = Observed({}, [], [], quality, [sample], answers)
    observed, seconds = with_genai(observed, runtime, expected, "float32", job)
    observed.save(job.output)
    note_speed(seconds, job.threads, load)
