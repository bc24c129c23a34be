"""Adds tests/toy_format/ to a copy of the project, as docs/architecture.md tells a newcomer to."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support import miniatures
from support.workspace import SHORT_EVAL, Workspace, edit

pytestmark = pytest.mark.containers

ESTIMATE = """
import json, sys
from weightsmith.host.locations import work
from weightsmith.host.plan.estimates import least_space
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
plan = Plan({"models": {"m": {"source": sys.argv[1], "targets": ["toy-f32"]}}}, Site())
print(json.dumps(list(least_space(plan.models.values(), [work("toy-f32/artifact", "m")]).values())))
"""


@pytest.fixture(scope="module")
def with_toy(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("toy")).with_own_code().with_common_store()
    shutil.copytree(Path(__file__).parents[1] / "toy_format", workspace.project, dirs_exist_ok=True)
    table = workspace.code("targets/formats.py")
    edit(table, "\nFORMATS:", "from weightsmith.targets.toy.format import TOY\n\nFORMATS:")
    edit(table, "(HF, ", "(HF, TOY, ")
    return workspace


def test_it_is_planned_built_judged_and_given_a_card(with_toy, llama, tmp_path):
    sources = {"m": llama, "other": miniatures.qwen(2).save(tmp_path / "qwen")}
    run = with_toy.build_all(sources, "toy-f32", options=SHORT_EVAL | {"toy": {"greeting": "hi"}})
    run.refused("does not write a qwen2 model as toy-f32")
    folder, record = with_toy.result("toy-f32"), with_toy.record("toy-f32")
    assert (record["passed"], record["level"], record["checks"][-1]["name"]) == (True, "decoded", "tensors")
    assert load_file(folder / "model.toy").keys() == miniatures.llama32().weights.keys()
    assert (folder / "greeting.txt").read_text() == "hi"
    assert all(text in (folder / "README.md").read_text() for text in ("toy-run greeting.txt model.toy", "- toy\n"))
    assert "verdict: identical" in with_toy.weightsmith("reproduce", folder, "--source", llama).ok().output


def test_inspect_and_the_estimate_know_it(with_toy, llama):
    assert "toy-*: native." in with_toy.weightsmith("inspect", llama).ok().output
    (estimate,) = json.loads(with_toy.run(sys.executable, "-c", ESTIMATE, llama).ok().output)
    weights = 4 * sum(values.size for values in miniatures.llama32().weights.values())
    assert 0.99 * weights <= estimate <= weights
