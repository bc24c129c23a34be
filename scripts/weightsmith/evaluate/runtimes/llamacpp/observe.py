"""The step that runs a GGUF file in llama.cpp and writes down what it does."""

from contextlib import closing

import numpy as np

from weightsmith.base.step import Job
from weightsmith.evaluate.reference.expected import Expected, Window, read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.graph import EXACT_GELU
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime, Token
from weightsmith.evaluate.runtimes.llamacpp.looking import look
from weightsmith.evaluate.runtimes.llamacpp.rotations import rotations
from weightsmith.evaluate.runtimes.llamacpp.server import chat_prompts
from weightsmith.evaluate.runtimes.llamacpp.windows import context_for, parts_of, usable_windows
from weightsmith.evaluate.runtimes.observed import EXACT, Observed, Sample, sample_of
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX, find_projector

# Enough that the sampled rows among them make a product in float32.
SAMPLED_AT_ONCE = 512
# Below this size llama.cpp leaves BLAS for kernels that round the activations to 8 or 16 bits.
SMALLEST_FLOAT32_PRODUCT = 32


def run(job: Job) -> None:
    """Writes the file's token ids, stop ids, chat prompts and samples of its logits."""
    path = min(path for path in job.inputs.glob("*/*.gguf") if not path.name.startswith(PROJECTOR_PREFIX))
    expected = read_expected(job.inputs / "reference")
    windows = usable_windows(expected)
    with closing(Runtime(path, job.threads, exact=True)) as runtime:
        samples = [_sample(runtime, each, expected, job) for each in windows if each is windows[0] or each.start]
        if path.parent.name == EXACT:
            # Nobody will use this file, so only its logits matter.
            Observed({}, [], [], samples, rotations(runtime)).save(job.output)
            return
        token_ids = {text: runtime.tokenize(text) for text in expected.token_ids}
        stop_ids, window = runtime.stop_ids(), runtime.sliding_window
        if projector := find_projector(path.parent):
            look(runtime, projector, job.inputs / "reference").save(job.output)
    with on_fixed_day(job.scratch):
        chats = chat_prompts(path, expected.chats, job.scratch)
    Observed(token_ids, stop_ids, chats, samples, sliding_window=window).save(job.output)


def _sample(runtime: Runtime, window: Window, expected: Expected, job: Job) -> Sample:
    sample, parts = sample_of(window, _activations(expected, len(window.ids))), parts_of(window, SAMPLED_AT_ONCE)
    exactness = {"cb_eval": EXACT_GELU} if expected.has_gelu and (job.inputs / EXACT).exists() else {}
    with runtime.context(context_for(window), len(parts[0]), **exactness) as context:
        batches = ([Token(window.ids[n], window.start + n, n in sample.rows) for n in part] for part in parts)
        logits = np.concatenate([runtime.decode_tokens(context, batch).copy() for batch in batches])
    # The sample counts its rows from the end.
    return sample.save(logits[::-1], job.output)


def _activations(expected: Expected, tokens: int) -> str:
    settings = expected.settings
    if "hidden_size" not in settings:
        # A foreign decoder's logits are judged on its float32 file. An ungated GELU stays with ggml's table.
        return "tabulated GELU" if expected.has_gelu else "float32"
    narrowest = min(settings["hidden_size"], settings["intermediate_size"], settings["kv_heads"] * settings["head_dim"])
    return "float32" if min(narrowest, tokens) >= SMALLEST_FLOAT32_PRODUCT else "int8"
