"""The step that runs a folder of the ONNX builder's. Only GenAI knows the inputs of every graph that it makes."""

from dataclasses import replace

import onnx

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.reference.spans import NEAR_TOKENS
from weightsmith.evaluate.runtimes.observed import Observed, sample_window
from weightsmith.evaluate.runtimes.onnx.genai import GenAi, with_genai


def run(job: Job) -> None:
    """Samples the logits, token ids and chat prompts that GenAI gives."""
    (graph,) = job.inputs.glob("*/model.onnx")
    expected, runtime = read_expected(job.inputs / "reference"), GenAi(graph.parent, job.threads)
    first = expected.windows[0]
    if any(node.op_type == "MatMulNBits" for node in onnx.load(graph, load_external_data=False).graph.node):
        # The builder's float32 shows the wiring, so these logits only have to be finite.
        first = replace(first, ids=first.ids[:NEAR_TOKENS])
    sample = sample_window(first, runtime.prefill(first.ids), "float32", job.output)
    with_genai(Observed({}, [], [], [sample]), runtime, expected, "float32", job).save(job.output)
