"""The guides to shipping a fine-tune and to CI, on LoRA adapters that PEFT has really trained."""

import json
import shlex

import pytest
from huggingface_hub import snapshot_download

from support import miniatures, oracles
from support.hub import REPOSITORY, Hub
from support.pages import SHORTER, blocks, commands
from support.workspace import PROGRAMS, SMOLLM2, Workspace
from weightsmith.host.locations import WORKFLOW

pytestmark = [pytest.mark.containers, pytest.mark.extended]

GUIDE, CI_GUIDE = WORKFLOW / "docs/guides/fine-tune.md", WORKFLOW / "docs/guides/ci.md"
THINGS = ("bill", "login", "parcel", "refund", "screen", "battery", "cable", "invoice", "password", "printer")
TEAMS = ("red", "blue", "green", "gold", "grey")
ROWS = [
    *map(json.loads, "".join(blocks(GUIDE, "json")).splitlines()),
    *(
        {"prompt": f"{opening} {thing}", "expected": TEAMS[number % len(TEAMS)], "max_tokens": 8}
        for opening in ("Route my", "Who takes a")
        for number, thing in enumerate(THINGS)
    ),
]
RUINED = [3, 7, 12, 13, 17, 22]
WORSE_ROWS = [row | {"expected": "none"} if number in RUINED else row for number, row in enumerate(ROWS, 1)]


def train(workspace, base, name, **settings):
    versions = {str(workspace.folder / "tuned"): ROWS, str(workspace.folder / "tuned-v2"): WORSE_ROWS}
    oracles.ask("train_lora", base=base, base_name=name, versions=versions, **settings)
    (workspace.folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (workspace.folder / "about.md").write_text("About it.")


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    root = tmp_path_factory.mktemp("fine-tune")
    workspace, base = Workspace.create(root).with_common_store(), miniatures.llama32().save(root / "base")
    train(workspace, base, REPOSITORY, rate=3e-3)
    with Hub(base) as hub:
        yield workspace.with_environment(**hub.writers_environment(root / "hf"))


def follow(workspace, wanted=lambda command: True):
    """Returns the last run of each command of the guide."""
    runs = {}
    for line in commands(GUIDE):
        _, command, *words = shlex.split(line.replace("hf://you", f"hf://{REPOSITORY}"))
        if wanted(command):
            runs[command] = workspace.weightsmith(command, *words, *(SHORTER if command == "build" else ()))
            assert runs[command].status == (3 if command == "compare" else 0), runs[command].output
    return runs


def check_outcome(workspace, runs):
    gate, built = workspace.record("gguf-auto", name="tuned"), runs["build"].output
    sizes = {trial["quality"]["size_bytes"]: trial["missed_budgets"] for trial in gate["sweep"]}
    assert gate["quality"]["size_bytes"] == min(size for size, missed in sizes.items() if not missed)
    assert gate["quality"]["size_bytes"] < 0.8 * workspace.gguf("q8_0", "tuned").stat().st_size
    assert gate["tasks"]["source"] == 1 and gate["tasks"]["artifact"] >= 0.95
    assert 1 < len(sizes) <= 5 and built.count("\ntry ") == len(sizes) and "optimistic" in built
    assert sum(step.endswith("quantize sensitivity") for step in runs["build"].ran) == 1
    assert "recommended: results/tuned/gguf-auto," in built
    assert f"Rows that only the first file gets right: {', '.join(map(str, RUINED))}." in runs["compare"].output
    assert f'Row 3, "{ROWS[2]["prompt"]}"' in runs["compare"].output


@pytest.fixture(scope="module")
def runs(reader):
    return follow(reader)


def test_one_command_finds_the_smallest_file_and_a_worse_version_fails_with_its_rows(reader, runs):
    check_outcome(reader, runs)


def test_the_card_and_the_report_recommend_what_the_summary_did(reader, runs):
    card = reader.weightsmith("publish", "results/tuned", "hf://a/b", "-n").ok().output
    assert "**Take tuned-auto.gguf**" in card and "ollama run hf.co/a/b:tuned-auto.gguf" in card
    assert "optimistic" in card and "user's" not in card
    report = (reader.folder / "results/report.html").read_text()
    assert "Ship results/tuned/gguf-auto." in report and "tried at " in report and "./tuned-v2" in report


def test_a_size_that_was_searched_for_is_rebuilt_from_its_record_with_no_search(reader, runs):
    run = reader.weightsmith("reproduce", "results/tuned/gguf-auto", "--source", "tuned").ok()
    assert "verdict: identical" in run.output and "try1" not in run.output


@pytest.mark.parametrize(("model", "status", "regressions"), [("./tuned", 0, []), ("./tuned-v2", 3, RUINED)])
def test_the_script_for_ci_fails_on_a_regression_alone(reader, runs, model, status, regressions):
    (script,) = blocks(CI_GUIDE, "bash")
    (reader.folder / "check.sh").write_text(script.replace("--to q8_0", f"--to q8_0 {' '.join(SHORTER)}"))
    run = reader.with_programs(PROGRAMS).run("bash", "check.sh", model, reader.gguf("q8_0", "tuned"))
    assert run.status == status, run.output
    shipped, candidate = json.loads((reader.folder / "compare.json").read_text())["results"]
    assert (shipped["passed"], candidate["passed"], candidate["regressions"]) == (True, not status, regressions)
    assert json.loads((reader.folder / "build.json").read_text())["results"][0]["passed"]


@pytest.mark.release
def test_the_same_for_a_lora_of_smollm2(workspace):
    name, _, commit = SMOLLM2.removeprefix("hf://").partition("@")
    base = snapshot_download(
        name, revision=commit, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"
    )
    train(workspace, base, name, rate=2e-3, layers=list(range(24, 30)))
    check_outcome(workspace, follow(workspace, lambda command: command in ("build", "compare")))
