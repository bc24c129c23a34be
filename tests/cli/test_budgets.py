"""What `weightsmith build` leaves for a CI job: its exit status, and its figures."""

import json

import pytest

pytestmark = pytest.mark.containers

SHORT = ("--name", "m", "--set", "eval.tokens=256", "--json", "out.json")


def build(workspace, source, *words):
    run = workspace.weightsmith("build", source, *words, *SHORT)
    return run, json.loads((workspace.folder / "out.json").read_text())["results"]


def test_a_missed_budget_has_its_own_status_and_leaves_its_figures_until_it_is_met(warm, llama):
    run, (small, large) = build(warm, llama, "--to", "q4_0,q8_0", "--max-kl", "0.005")
    assert run.status == 3 and "over budget" in run.output, run.output
    assert (small["name"], small["passed"], small["missed_budgets"]) == ("results/m/gguf-q4_0", False, ["max_kl"])
    assert small["mean_kl"] > 0.005 > large["mean_kl"] and small["size_bytes"] < large["size_bytes"]
    assert (large["passed"], large["error"], large["task_score"]) == (True, None, None)
    figures = warm.folder / "results/m.gguf-q4_0.over-budget.json"
    assert json.loads(figures.read_text())["evaluation"]["quality"]["mean_kl"] == small["mean_kl"]
    assert not warm.result("gguf-q4_0").exists()
    (other,) = json.loads((warm.folder / "results/report.json").read_text())["others"]
    assert (other["name"], other["state"], other["mean_kl"]) == ("gguf-q4_0", "over budget", small["mean_kl"])

    run, _ = build(warm, llama, "--to", "q4_0,q8_0")
    assert run.ok().ran == [] and not figures.exists()
    assert json.loads((warm.folder / "results/report.json").read_text())["others"] == []
    run, again = build(warm, llama, "--to", "q4_0,q8_0")
    assert "Nothing to be done" in run.ok().output and [each["passed"] for each in again] == [True, True]


def test_any_other_failure_outranks_a_missed_budget_and_a_refused_size_waits_for_no_long_step(warm, llama):
    run, (missed, refused) = build(warm, llama, "--to", "q4_0,gguf-auto", "--fit", "100kB", "--max-kl", "0.005")
    assert run.status == 1 and missed["missed_budgets"] == ["max_kl"]
    assert (refused["passed"], refused["mean_kl"]) == (False, None) and "The smallest that can be met" in refused[
        "error"
    ]
    run, _ = build(warm.elsewhere(), llama, "--to", "gguf-auto", "--fit", "100kB")
    assert "m reference:" not in run.output and "m quantize" not in run.refused("The smallest that").output


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["--to=gguf-auto", "--fit=smallest"], "a budget to meet"),
        (["--to=q8_0", "--min-task-score=0.5"], "min_task_score needs tasks"),
        (["--to=q8_0", "--set=eval.long_context=200000"], "takes at most 131,072 tokens"),
        (["--to=engine-fp16"], "needs an NVIDIA GPU"),
        (["--to=q9"], "unknown target"),
    ],
)
def test_a_refusal_is_in_the_json_too(warm, llama, words, phrase):
    run, (result,) = build(warm, llama, *words)
    assert run.refused(phrase).status == 1 and phrase in result["error"] and result["passed"] is False


@pytest.mark.extended
def test_the_smallest_file_meets_a_kl_narrowly_and_a_hopeless_budget_shows_the_largest(warm, llama):
    words = ("--to", "gguf-auto", "--fit", "smallest", "--set", "quantize.tokens=1280")
    run, (result,) = build(warm, llama, *words, "--max-kl", "0.05")
    assert run.ok() and 0.035 < result["mean_kl"] <= 0.05
    assert 1 <= len(result["sweep"]) <= 4 and result["size_bytes"] in [
        t["quality"]["size_bytes"] for t in result["sweep"]
    ]
    run, (result,) = build(warm, llama, *words, "--max-kl", "1e-7")
    assert (run.status, result["bits_per_weight"], len(result["sweep"])) == (3, pytest.approx(8.5, abs=0.1), 1)
    run, (handed,) = build(
        warm,
        llama,
        *words[2:],
        "--to=engine-llamacpp-auto",
        "--profile=jetson",
        "--max-kl=0.05",
        "--set=engine.cross_compile=false",
    )
    assert handed["sweep"] and "try 1" in run.ok().output and "optimistic" in run.output
