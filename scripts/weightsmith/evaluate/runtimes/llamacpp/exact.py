"""The step that runs a model's conversion in llama.cpp before any rounding, once for all of its GGUF files."""

from contextlib import closing
from dataclasses import replace

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import Expected, read_expected
from weightsmith.evaluate.reference.spans import tokens_to_show
from weightsmith.evaluate.runtimes.llamacpp.graph import EXACT_GELU
from weightsmith.evaluate.runtimes.llamacpp.observe import read_texts
from weightsmith.evaluate.runtimes.llamacpp.rotations import rotations
from weightsmith.evaluate.runtimes.llamacpp.streaming import open_conversion
from weightsmith.evaluate.runtimes.llamacpp.windows import sample_logits
from weightsmith.model.gguf.converted import COMPUTED_FILE
from weightsmith.model.tensor_map import MAP


def run(job: Job) -> None:
    """Writes a sample of float32 logits, the rotary frequencies in llama.cpp's graph, and how it reads texts."""
    expected = read_expected(job.inputs / "reference")
    # An ungated GELU stays with ggml's table.
    activations, settings = ("tabulated GELU", {"cb_eval": EXACT_GELU}) if expected.has_gelu else ("float32", {})
    with closing(open_conversion(job)) as runtime:
        observed = read_texts(runtime, job.inputs / MAP / COMPUTED_FILE, expected, job.scratch)
        frequencies = rotations(runtime)
        # Where transformers does not show its own frequencies, only far positions tell of wrong ones.
        if expected.rotations or not frequencies:
            expected = _shortened(expected, runtime.sliding_window)
        samples = sample_logits(runtime, expected, lambda window: activations, job.output, **settings)
    replace(observed, samples=samples, rotations=frequencies).save(job.output)


def _shortened(expected: Expected, sliding_window: int) -> Expected:
    """Cuts the first text to what passes the source's spans, and the window that llama.cpp applies."""
    first, *others = expected.windows
    length = tokens_to_show([*expected.spans, sliding_window], len(first.ids))
    return replace(expected, windows=[replace(first, ids=first.ids[:length]), *others])
