"""Only what Weightsmith has made is ever replaced, and nothing is written inside a source."""

import pytest

from support import miniatures
from support.soundness import stopped_in_a_step
from support.workspace import PROGRAMS, digests, finish
from weightsmith.base.errors import UserError
from weightsmith.cli.main import main
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site


def refusal(source, name, target):
    return Plan({"models": {name: {"source": source, "targets": [target]}}}, Site()).models[name].refusals.get(target)


@pytest.fixture
def here(tmp_path, monkeypatch, own_cache):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_result_never_takes_the_place_of_a_source_or_lies_within_one(here):
    miniatures.llama32().save(here / "results/run1/hf")
    miniatures.llama32().save(here / "results/run2")
    (here / "link").symlink_to("results/run1/hf")
    (here / "results/notes").write_text("mine")
    for source in ("results/run1/hf", "link", "results/run1/hf/model.safetensors"):
        assert "holds this model's source" in refusal(source, "run1", "hf")
    assert "a source is never written to" in refusal("results/run2", "run2", "gguf-f16")
    assert "results/run1/hf is there already, and Weightsmith did not make it" in refusal("results/run2", "run1", "hf")
    assert "results/notes is there already" in refusal("results/run2", "notes", "hf")
    assert refusal("results/run1/hf", "run1", "gguf-f16") is refusal("results/run1/hf", "other", "hf") is None


def test_a_source_is_no_working_folder(here, capsys):
    before = digests(miniatures.llama32().save(here))
    assert main(["build", ".", "--to", "hf"]) == 1
    assert "Run Weightsmith from a folder outside it" in capsys.readouterr().err
    assert {path.name for path in here.iterdir()} == before.keys()
    with pytest.raises(UserError, match="a source is never written to"):
        refusal(".", "m", "hf")


@pytest.mark.parametrize("name", ["report.html", "Report.CSV"])
def test_a_model_cannot_have_the_name_of_the_report(here, name):
    with pytest.raises(UserError, match="the report has this name"):
        refusal("a/b", name, "hf")


@pytest.mark.containers
def test_a_users_files_outlive_a_rebuild_and_two_sources_under_one_name_are_told_of(warm, tmp_path):
    first, second = (miniatures.llama32(seed=seed).save(tmp_path / f"run{seed}/final") for seed in range(2))
    (warm.folder / "results").mkdir()
    (warm.folder / "results/report.csv").write_text("epoch,loss\n")
    assert "the report is results/weightsmith-report.csv" in warm.build(first, "gguf-f16", "hf").ok().output
    folder = warm.result("gguf-f16")
    (folder / "notes").mkdir()
    (folder / "notes/ideas.txt").write_text("mine")
    (folder / "README.md").write_text("My own card")

    said = warm.build(second, "gguf-f16").ok().output
    assert (warm.folder / "results/report.csv").read_text() == "epoch,loss\n"
    assert "m,gguf-f16" in (warm.folder / "results/weightsmith-report.csv").read_text()
    assert [(folder / name).read_text() for name in ("notes/ideas.txt", "README.md.changed")] == ["mine", "My own card"]
    assert [path.name for path in folder.glob("*.gguf*")] == ["m-f16.gguf"]
    assert "README.md had been changed, so it is kept as README.md.changed" in said
    assert "results/m/gguf-f16 was made from another source, and has been replaced" in said
    for text in (said, (warm.folder / "results/report.html").read_text()):
        assert "results/m mixes 2 different sources" in text


@pytest.mark.containers
def test_a_second_run_in_a_busy_folder_waits_for_the_first(workspace, llama):
    first = workspace.start_build(llama, "hf")
    with stopped_in_a_step(first, workspace.cache):
        second = workspace.start(PROGRAMS / "weightsmith", "build", llama, "--name=m", "--to=gguf-f16", "--no-eval")
        assert any("Waiting for another run in this folder" in line for line in second.stdout)
    assert (finish(first).ok().ran, finish(second).ok().ran) == (["hf convert", "normalize"], ["gguf-f16 convert"])
