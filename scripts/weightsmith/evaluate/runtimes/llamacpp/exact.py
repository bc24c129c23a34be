"""The step that runs a model's conversion in llama.cpp before any rounding, once for all of its GGUF files."""

from contextlib import closing

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.llamacpp.graph import EXACT_GELU
from weightsmith.evaluate.runtimes.llamacpp.rotations import rotations
from weightsmith.evaluate.runtimes.llamacpp.streaming import open_conversion
from weightsmith.evaluate.runtimes.llamacpp.windows import sample_logits
from weightsmith.evaluate.runtimes.observed import Observed


def run(job: Job) -> None:
    """Writes a sample of float32 logits, and the rotary frequencies that llama.cpp's graph uses."""
    expected = read_expected(job.inputs / "reference")
    # An ungated GELU stays with ggml's table.
    activations, settings = ("tabulated GELU", {"cb_eval": EXACT_GELU}) if expected.has_gelu else ("float32", {})
    with closing(open_conversion(job)) as runtime:
        samples = sample_logits(runtime, expected, lambda window: activations, job.output, **settings)
        Observed({}, [], [], samples, rotations(runtime)).save(job.output)
