import json
from dataclasses import replace

import pytest

from weightsmith.cli.build import default_name
from weightsmith.cli.main import main
from weightsmith.host.config.addresses import HubAddress


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["cache", "gc", "--max-size", "lots"], "like 50GB"),
        (["cache", "gc", "--max-age", "3"], "like 30d"),
        (["lock", "convret"], "Did you mean `convert`?"),
        (["build", "acme/tiny", "--to", "gguf-q8"], "Did you mean `gguf-q8_0`?"),
        (["build", "acme/tiny", "--to", "hf", "--name", "../up"], "A name has letters"),
        (["inspect", "./nowhere"], "no such file or folder"),
    ],
)
def test_a_mistake_gets_its_remedy(own_cache, capsys, words, phrase):
    assert main(words) == 1
    assert phrase in capsys.readouterr().err


def test_default_names(tmp_path):
    (tmp_path / "my model (v2)").mkdir()
    assert default_name(tmp_path / "my model (v2)") == "my-model-v2"
    assert default_name(tmp_path / "tiny-f16.gguf") == "tiny-f16"
    assert default_name(HubAddress("acme/Tiny-1.5B", "v2")) == "Tiny-1.5B"


def test_what_follows_two_hyphens_goes_to_snakemake(workspace, llama):
    options = "models={x: {options: {eval: {enabled: false}}}}"
    run = workspace.weightsmith("build", llama, "--to=hf,gguf-f16", "--name=x", "--", "-n", "--config", options).ok()
    assert "convert_gguf" in run.output
    assert "compute_reference" not in run.output
    assert not (workspace.folder / "results").exists()


@pytest.mark.containers
def test_doctor_names_the_mode_that_works(workspace):
    assert "containers: work, in the mode" in workspace.weightsmith("doctor").ok().output


@pytest.mark.containers
def test_lock_renews_a_lock_without_addresses(workspace):
    workspace = workspace.with_own_code()
    (lock,) = workspace.project.glob("envs/fetch.linux-64.lock.json")
    lock.unlink()
    replace(workspace, folder=workspace.project).weightsmith("lock", "fetch").ok()
    assert "://" not in lock.read_text()
    assert "huggingface-hub" in [wheel["name"] for wheel in json.loads(lock.read_text())["wheels"]]
