"""The step that decides whether an MLX folder still is its model."""

from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import held_to_codes
from weightsmith.evaluate.checks.experts import check_routed_sample
from weightsmith.evaluate.checks.runtime_logits import check_sample, require_finite
from weightsmith.evaluate.checks.side_files import check_stop_ids
from weightsmith.evaluate.checks.tensors import check_tensors
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.mlx.reader import read_mlx
from weightsmith.evaluate.reference.expected import Expected, Window, read_expected
from weightsmith.evaluate.runtimes.mlx.adapter import in_transformers
from weightsmith.evaluate.runtimes.observed import Observed, read_observed
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.names import CONFIG
from weightsmith.model.native import read_with_family
from weightsmith.model.projections import OTHER_PART, with_experts_apart
from weightsmith.records.verdict import CheckFailed, Verdict, judging
from weightsmith.targets.mlx.config import mlx_config
from weightsmith.targets.mlx.support import BITS, RUNTIME

ORACLE = "transformers on the artifact's own weights"


def run(job: Job) -> None:
    """Writes all that differs between the checkpoint and the folder, as it is stored and as mlx-lm has run it."""
    model, expected = read_any_checkpoint(job.inputs / "checkpoint"), read_expected(job.inputs / "reference")
    observed = read_observed(job.inputs / "observed")
    with judging("ran", job.output) as verdict:
        verdict.attempt(_check_config, job.inputs, verdict)
        verdict.attempt(_check_token_ids, expected, observed, verdict)
        verdict.attempt(_check_chats, expected, observed, verdict)
        verdict.attempt(check_stop_ids, model, observed.stop_ids, RUNTIME, verdict)
        source = {name: each for name, each in with_experts_apart(model).items() if not OTHER_PART.search(name)}
        stored = read_mlx(job.inputs / "artifact", source, model.spec.model_type)
        verdict.attempt(
            lambda: check_tensors(source, held_to_codes(stored, None, job.inputs, verdict), verdict, job.threads)
        )
        require_finite(job.inputs / "observed", RUNTIME, "gguf-bf16")
        _check_logits(job.inputs, expected, observed, verdict)


def _check_config(inputs: Path, verdict: Verdict) -> None:
    """The sample is too short to show a wrong context, window or scaling of the slowest rotations."""
    found = read_json(inputs / "artifact" / CONFIG)
    kind = next((kind for kind, bits in BITS.items() if bits == found["quantization"]["bits"]), "int4")
    wanted = mlx_config(read_json(inputs / "checkpoint" / CONFIG), read_with_family(inputs / "checkpoint"), kind)
    for key in sorted(wanted.keys() | found.keys()):
        if wanted.get(key) != found.get(key):
            detail = f"`{key}` in {CONFIG} is {found.get(key)!r:.200}, and the source needs {wanted.get(key)!r:.200}."
            raise CheckFailed("hyperparameters", detail)
    verdict.passed("hyperparameters", f"The config is the source's, with what {RUNTIME} must be told.")


def _check_token_ids(expected: Expected, observed: Observed, verdict: Verdict) -> None:
    if texts := differing(expected.token_ids, observed.token_ids):
        raise CheckFailed("token ids", describe(texts[0], expected.token_ids, observed.token_ids, RUNTIME))
    verdict.passed("token ids", f"Equal in {RUNTIME} on {len(expected.token_ids)} strings.")


def _check_chats(expected: Expected, observed: Observed, verdict: Verdict) -> None:
    for probe, found in zip(expected.chats, observed.chats, strict=True):
        if found["prompt"] != probe["prompt"]:
            detail = f"{RUNTIME} renders {found['prompt']!r:.300}, and the source {probe['prompt']!r:.300}."
            raise CheckFailed("chat prompt", detail)
    if expected.chats:
        verdict.passed("chat prompt", f"Equal in {RUNTIME} for {len(expected.chats)} chats.")


def _check_logits(inputs: Path, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    length = 1 + max(row for sample in observed.samples for row in sample.rows)
    wanted = in_transformers(inputs).logits(Window(0, expected.windows[0].ids[:length]))
    check = check_routed_sample if expected.has_experts else check_sample
    for sample in observed.samples:
        found = sample.logits(inputs / "observed")
        verdict.attempt(check, sample, np.asarray(wanted)[sample.rows], found, RUNTIME, verdict, ORACLE)
