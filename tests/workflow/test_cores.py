"""Which jobs hold how many cores."""

import os
from types import SimpleNamespace

import pytest

from support.workspace import PROGRAMS, one_model
from weightsmith.host.plan.resources import threads_by_size, threads_for_gaps, threads_for_matmuls
from weightsmith.host.plan.site import CLUSTER, Site
from weightsmith.snakefile import SNAKEFILE

RESULT = "results/m/gguf-f16"
# It holds one of two cores until the result is there.
WAITING = f"""
include: {SNAKEFILE!r}
rule wait:
    output: "waited"
    priority: 100
    shell: "for _ in $(seq 600); do test -e {RESULT} && exec touch {{output}}; sleep 0.2; done; exit 1"
"""


@pytest.mark.parametrize(
    ("cores", "profile", "gigabytes", "short", "long"),
    [
        (2, "", 0.3, 1, 16),
        (8, "", 3.4, 4, 32),
        (64, "", 0.3, 8, 16),
        (64, "", 16, 16, 64),
        (64, CLUSTER, 16, 16, 16),
        (8, "", 0, 9, 64),
    ],
)
def test_threads_grow_with_the_model_and_the_machine(monkeypatch, cores, profile, gigabytes, short, long):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    plan = SimpleNamespace(site=Site(profile), models={"m": SimpleNamespace(size=int(gigabytes * 1e9))})
    wildcards = SimpleNamespace(model="m")
    assert (threads_by_size(plan)(wildcards), threads_for_matmuls(plan)(wildcards)) == (short, long)


@pytest.mark.containers
@pytest.mark.release
def test_a_step_that_the_store_has_does_not_wait_for_its_cores(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    second = workspace.elsewhere()
    (second.folder / "Snakefile").write_text(WAITING)
    run = second.snakemake(one_model(llama, ["gguf-f16"]), "-s", "Snakefile", "-c2", "--", "waited", RESULT)
    assert run.ok().ran == []


@pytest.mark.parametrize(
    ("cores", "profile", "gigabytes", "threads"),
    [(2, "", 0.7, 0), (2, "", 3, 7), (16, "", 0.7, 4), (2, CLUSTER, 0.7, 4)],
)
def test_only_a_small_models_steps_on_few_cores_claim_none(monkeypatch, cores, profile, gigabytes, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    plan = SimpleNamespace(site=Site(profile), models={"m": SimpleNamespace(size=int(gigabytes * 1e9))})
    assert threads_for_gaps(plan, 5 * 10**8)(SimpleNamespace(model="m")) == threads


WAITING_FOR_THE_BACKGROUND = """
from weightsmith.host.snakemake import internals

internals.start_background_jobs_at_once(workflow)

rule all:
    input: "long", "second"

rule long:
    output: "long"
    threads: 2
    shell: "for _ in $(seq 600); do [ -e second ] && exec touch long; sleep 0.1; done; exit 1"

rule first:
    output: touch("first")
    threads: 0

rule second:
    input: "first"
    output: touch("second")
    threads: 0
"""


def test_a_job_that_claims_no_core_starts_while_all_are_taken(workspace):
    (workspace.folder / "Snakefile").write_text(WAITING_FOR_THE_BACKGROUND)
    workspace.run(PROGRAMS / "snakemake", "--cores=2").ok()
    assert (workspace.folder / "long").exists()


def test_a_checkpoints_judge_and_a_small_ggufs_quality_wait_for_no_other_check(workspace, llama):
    planned = workspace.build(llama, "gguf-q8_0", "onnx-int4", options={}, flags=["-n"]).ok().output

    def inputs_of(rule):
        return planned.partition(f"rule {rule}:")[2].partition("output:")[0]

    assert "checkpoint.json" in inputs_of("judge_checkpoint")
    assert "reference.json" not in inputs_of("judge_checkpoint")
    waiting = [rule for rule in ("measure_gguf", "measure_onnx", "run_gguf") if "verdict.json" in inputs_of(rule)]
    assert waiting == ["measure_onnx", "run_gguf"]
