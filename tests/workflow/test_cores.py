"""Which jobs hold how many cores."""

import os
from types import SimpleNamespace

import pytest

from support.workspace import one_model
from weightsmith.host.plan.resources import threads_by_size, threads_for_matmuls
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
