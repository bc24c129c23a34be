"""Adds tests/toy_format/ to a copy of the project, as CONTRIBUTING.md tells a newcomer to."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from support import miniatures, oracles
from support.servers import served
from support.workspace import SHORT_EVAL, Workspace, edit
from weightsmith.model.chat import render_chat
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.tokenizer import FIXED_DAY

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
    table = workspace.code("evaluate/runtimes/table.py")
    edit(table, "\nRUNTIMES:", "from weightsmith.evaluate.runtimes.toy.runtime import TOY\n\nRUNTIMES:")
    edit(table, "for each in (\n", "for each in (\n        TOY,\n")
    return workspace


def test_it_is_built_judged_measured_scored_and_served(with_toy, llama, normalize, tmp_path):
    chats = [[{"role": "user", "content": text}] for text in ("Hi", "Why is it so?")]
    tokenizer = Tokenizer.from_file(str(llama / "tokenizer.json"))
    ids = oracles.ask("greedy_answers", folder=llama, chats=chats, tokens=4, day=FIXED_DAY.isoformat())
    right = tokenizer.decode(ids[0])
    rows = [
        {"messages": chat, "expected": text, "max_tokens": 4} for chat, text in zip(chats, (right, "No"), strict=True)
    ]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"eval": SHORT_EVAL["eval"] | {"tasks": tmp_path / "tasks.jsonl"}, "toy": {"greeting": "hi"}}
    sources = {"m": llama, "other": miniatures.qwen(2).save(tmp_path / "qwen")}
    with_toy.build_all(sources, "toy-f32", options=options).refused("does not write a qwen2 model as toy-f32")

    folder, record = with_toy.result("toy-f32"), with_toy.record("toy-f32")
    assert (record["passed"], record["level"]) == (True, "decoded")
    assert {"tensors", "finite logits"} <= {check["name"] for check in record["checks"] if check["stage"] == "convert"}
    assert record["quality"]["mean_kl"] < 1e-6
    assert [record["tasks"][key] for key in ("runtime", "artifact", "source")] == ["Toy", 0.5, 0.5]
    assert load_file(folder / "model.toy").keys() == miniatures.llama32().weights.keys()
    assert (folder / "greeting.txt").read_text() == "hi"
    assert all(text in (folder / "README.md").read_text() for text in ("greeting.txt model.toy", "- toy\n"))
    assert "verdict: identical" in with_toy.weightsmith("reproduce", folder, "--source", llama).ok().output

    # The server adds the BOS itself.
    prompt = render_chat(read_any_checkpoint(normalize(llama).folder).tokenizer, chats[0]).removeprefix(
        "<|begin_of_text|>"
    )
    with served(with_toy, folder) as client:
        assert [model.id for model in client.models.list()] == ["m"]
        assert client.completions.create(model="m", prompt=prompt, max_tokens=4).choices[0].text == right


def test_inspect_and_the_estimate_know_it(with_toy, llama):
    assert "toy-*: native." in with_toy.weightsmith("inspect", llama).ok().output
    (estimate,) = json.loads(with_toy.run(sys.executable, "-c", ESTIMATE, llama).ok().output)
    weights = 4 * sum(values.size for values in miniatures.llama32().weights.values())
    assert 0.99 * weights <= estimate <= weights
