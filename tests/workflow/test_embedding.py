"""Weightsmith within a user's own Snakemake workflow, and results as what their rules depend on."""

import json
import re
import shutil
import tarfile

import pytest

from support import miniatures
from support.workspace import NO_EVAL, digests, edit, one_model, sha256
from weightsmith.host.locations import WORKFLOW
from weightsmith.release.results.outdated import OUTDATED
from weightsmith.snakefile import SNAKEFILE

RESULT = "results/m/gguf-f16"
GGUF = f"{RESULT}/m-f16.gguf"
INCLUDE = f"include: {SNAKEFILE!r}\n"
MODULE = f"module ws:\n    snakefile: {SNAKEFILE!r}\n    config: config\n"
RENAMED = f"{MODULE}use rule * from ws as ws_*\n"
HANDLERS = "".join(f"{name}:\n    print('their {name}')\n" for name in ("onstart", "onsuccess", "onerror"))
# Its names are ones that our rule files use too.
COPYING = f"""
plan = image = work = JOB = "theirs"
rule all:
    input: "copies/other.gguf"
rule copy:
    input: "{GGUF}"
    output: "copies/{{model}}.gguf"
    shell: "cp {{input}} {{output}}"
rule copy_too:
    input: "{GGUF}"
    output: "second.gguf"
    shell: "cp {{input}} {{output}}"
"""


def snakemake(workspace, text, config, *flags):
    (workspace.folder / "Snakefile").write_text(text)
    return workspace.snakemake(config, "-s", "Snakefile", *flags)


def rule(name, *inputs, output=None, command="touch {output}"):
    return f"rule {name}:\n    input: {list(inputs)}\n    output: {output or name!r}\n    shell: {command!r}\n"


def jobs_in(run):
    return set(re.findall(r"^(?:local)?rule (\w+):$", run.output, re.MULTILINE))


@pytest.mark.containers
def test_the_pages_example_builds_once_and_its_result_is_whole(warm, llama):
    page = (WORKFLOW / "docs/snakemake.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (warm.folder / "config.yaml").write_text(blocks["yaml"])
    shutil.copytree(llama, warm.folder / "checkpoint")
    program, *flags = blocks["sh"].split()
    assert program == "snakemake"
    run = snakemake(warm, blocks["python"], {}, *flags).ok()
    assert jobs_in(run) == {"all", "pack", "note_kl"} and "results/tuned/gguf-q8_0  passed" in run.output
    result = warm.result("gguf-q8_0", "tuned")
    with tarfile.open(warm.folder / "dist/spring.tar") as archive:
        assert {name.removeprefix("./") for name in archive.getnames()} == {".", *digests(result)}
    kl = warm.record("gguf-q8_0", name="tuned")["quality"]["mean_kl"]
    assert float((warm.folder / "dist/kl.txt").read_text()) == kl
    assert len(json.loads((warm.folder / "results/report.json").read_text())["results"]) == 1
    warm.weightsmith("verify", result).ok()
    assert "Nothing to be done" in snakemake(warm, blocks["python"], {}, *flags).ok().output


@pytest.mark.containers
def test_a_rule_never_gets_old_weights_and_no_file_is_lost(workspace, llama, tmp_path):
    def run(source, *flags):
        return snakemake(workspace, HANDLERS + INCLUDE + COPYING, one_model(source, ["gguf-f16"], mine=1), *flags)

    def copies():
        return [sha256(workspace.folder / name) for name in ("copies/other.gguf", "second.gguf")]

    gguf, notes = workspace.gguf("f16"), workspace.result("gguf-f16") / "notes.txt"
    assert re.findall("their (.*)", run(llama, "all", "copy_too").ok().output) == ["onstart", "onsuccess"]
    first = sha256(gguf)
    notes.write_text("mine")

    broken = miniatures.llama32()
    del broken.weights["model.norm.weight"]
    failed = run(broken.save(tmp_path / "broken")).refused("their onerror", "error: m normalize:")
    assert "CalledProcessError" not in failed.output
    assert sha256(gguf) == first and notes.with_name(OUTDATED).exists()

    # With no manifest left, Snakemake alone would take the file that is there.
    shutil.rmtree(workspace.folder / ".snakemake")
    other = shutil.copytree(llama, tmp_path / "other")
    edit(other / "config.json", '"rms_norm_eps": 1e-05', '"rms_norm_eps": 1e-06')
    run(other, "all", "copy_too").ok()
    assert copies() == [sha256(gguf)] * 2 != [first] * 2

    # The first weights come back from the store, where they are older than both copies.
    run(llama, "--rerun-triggers", "mtime").ok()
    assert gguf.stat().st_mtime > (workspace.folder / "second.gguf").stat().st_mtime
    run(llama, "all", "copy_too").ok()
    assert copies() == [first] * 2

    before = digests(notes.parent)
    run(llama, "--delete-all-output").ok()
    assert digests(notes.parent) == before and notes.read_text() == "mine"
    assert not (workspace.folder / "copies/other.gguf").exists()


@pytest.mark.containers
def test_each_failure_is_told_and_a_rule_may_write_into_a_result(warm, llama):
    text = RENAMED + "".join(
        [
            rule("lacking", f"{RESULT}/model.gguf"),
            rule("unasked", "results/m/gguf-q4_0"),
            rule("failing", RESULT, command="exit 7"),
            rule("sums", GGUF, output=f"{RESULT}/sums.txt"),
            rule("own_report", f"{RESULT}/sums.txt", output="results/report.html"),
        ]
    )
    targets = ("lacking", "unasked", "failing", "results/report.html")
    run = snakemake(warm, text, one_model(llama, ["gguf-f16"]), "--keep-going", *targets)
    run.refused("Error in rule failing", "exit status 7", "Add gguf-q4_0 to models.m.targets")
    assert re.search(f"{RESULT} has no model.gguf.* m-f16.gguf", run.output)
    assert jobs_in(run) == {"failing", "sums", "own_report"}
    assert not warm.result("gguf-q4_0").exists() and not (warm.folder / RESULT / "model.gguf").exists()
    assert (warm.folder / "results/report.html").read_text() == ""


@pytest.mark.containers
def test_a_checkpoint_may_ask_for_results_and_a_script_is_left_as_it_is(warm, llama):
    script = "import os\nprint(*snakemake.input, os.environ.get('HF_HUB_OFFLINE'), file=open(snakemake.output[0], 'w'))"
    (warm.folder / "note.py").write_text(script)
    text = f"""{RENAMED}
rule note:
    input: lambda _: checkpoints.choose.get() and rules.ws_all.input.results
    output: "note.txt"
    script: "note.py"
checkpoint choose:
    output: touch("chosen")
"""
    run = snakemake(warm, text, one_model(llama, ["gguf-f16"])).ok()
    assert (warm.folder / "note.txt").read_text().split() == [RESULT, "None"]
    assert re.search(f"^{RESULT} .*\nsteps: ", run.output, re.MULTILINE), run.output


@pytest.mark.containers
def test_one_result_is_built_by_its_path(warm, llama):
    run = warm.build(llama, "gguf-f16", "hf", flags=[RESULT]).ok()
    assert warm.gguf("f16").exists() and not warm.result("hf").exists() and "not built" not in run.output


@pytest.mark.parametrize(
    ("text", "wanted", "unwanted"),
    [
        (rule("first") + RENAMED, {"first"}, {"ws_all"}),
        (f"{MODULE}use rule * from ws\n" + rule("all", RESULT), {"all", "release"}, {"weightsmith"}),
        (RENAMED + "use rule normalize from ws as ws_normalize with:\n    threads: 1\n", {"ws_all"}, set()),
    ],
    ids=["theirs before", "theirs after", "none of theirs"],
)
def test_the_default_target_is_theirs_if_they_have_one(workspace, llama, text, wanted, unwanted):
    jobs = jobs_in(snakemake(workspace, text, one_model(llama, ["gguf-f16"], NO_EVAL), "-n").ok())
    assert wanted <= jobs and not unwanted & jobs


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (f"{MODULE}    prefix: 'ws'\nuse rule * from ws\n", {}, "can't be moved by a module's `prefix:`"),
        (INCLUDE, {"isolaton": "required", "samples": 3}, "unknown key `isolaton`. Did you mean `isolation`?"),
        (f"{INCLUDE}config['isolation'] = 'required'\n{RENAMED}", {}, "imported twice"),
    ],
    ids=["prefix", "misspelt key", "two configs"],
)
def test_what_cannot_work_is_refused(workspace, llama, text, settings, message):
    run = snakemake(workspace, text, one_model(llama, ["hf"], **settings), "-n").refused(message)
    assert "samples" not in run.output


def test_touching_leaves_no_empty_file_in_the_place_of_a_result(workspace, llama):
    workspace.build(llama, "gguf-f16", flags=["--touch"]).ok()
    assert not workspace.result("gguf-f16").exists()
