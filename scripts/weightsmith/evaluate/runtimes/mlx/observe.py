"""The step that runs an MLX folder in mlx-lm, and writes down what it does."""

from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.models.cache import make_prompt_cache

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.observed import Observed, Sample
from weightsmith.records.verdict import CheckFailed

# On Linux a token takes about a second for each billion weights.
TOKENS_OF_A_SMALL_MODEL, TOKENS_OF_A_LARGE_ONE, SMALL_BYTES = 96, 32, 50e6
CACHED_STEPS = 4


def run(job: Job) -> None:
    """Samples its logits in float32, where only a fault shows, and has its tokenizer read the probes."""
    folder, expected = job.inputs / "artifact", read_expected(job.inputs / "reference")
    try:
        model, tokenizer = mlx_lm.load(str(folder))
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise CheckFailed("runs in mlx-lm", f"mlx-lm can't load the folder: {error!s:.600}") from None
    model.set_dtype(mx.float32)
    is_small = sum(path.stat().st_size for path in folder.glob("*.safetensors")) <= SMALL_BYTES
    ids = expected.windows[0].ids[: TOKENS_OF_A_SMALL_MODEL if is_small else TOKENS_OF_A_LARGE_ONE]
    cache, at_once = make_prompt_cache(model), max(len(ids) - CACHED_STEPS, 1)

    def feed(some: list[int]) -> Logits:
        return np.array(model(mx.array([some]), cache=cache)[0])

    samples = [Sample("logits", 0, list(range(at_once)), "float32").save(feed(ids[:at_once]), job.output)]
    if rows := list(range(at_once, len(ids))):
        cached = np.concatenate([feed([ids[row]]) for row in rows])
        samples.append(Sample("logits with the cache", 0, rows, "float32").save(cached, job.output))
    token_ids = {text: tokenizer.encode(text) for text in expected.token_ids}
    with on_fixed_day(job.scratch):
        chats = [{"prompt": _prompt(tokenizer, probe)} for probe in expected.chats]
    Observed(token_ids, sorted(tokenizer.eos_token_ids), chats, samples).save(job.output)


def _prompt(tokenizer: Any, probe: Json) -> str | None:
    """mlx-lm turns thinking on for a model that can think, whatever its template's default. A client may do so too."""
    settings = {"tools": probe.get("tools"), "add_generation_prompt": True, "tokenize": False}
    prompts = [tokenizer.apply_chat_template(probe["messages"], enable_thinking=on, **settings) for on in (True, False)]
    return str(probe["prompt"] if probe["prompt"] in prompts else prompts[0])
