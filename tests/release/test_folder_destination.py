"""`publish` into a folder on this machine."""

import pytest

from support import miniatures
from support.workspace import SHORT_EVAL, Workspace, digests
from weightsmith.cli.main import main

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("folder")
    workspace = Workspace.create(root).with_common_store()
    workspace.build(miniatures.llama32().save(root / "llama"), "gguf-q8_0", options=SHORT_EVAL).ok()
    return workspace


@pytest.fixture
def publish(built, own_cache, monkeypatch, capsys):
    monkeypatch.chdir(built.folder)

    def call(*words):
        return main(["publish", *map(str, words)]), capsys.readouterr().err

    return call


def test_a_result_is_copied_whole_twice_and_beside_the_users_own_files(built, publish, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "notes.txt").write_text("Mine.")
    for _ in range(2):
        assert publish("results/m/gguf-q8_0", folder) == (0, "")
    (folder / "notes.txt").unlink()
    assert digests(folder) == digests(built.result("gguf-q8_0")) and main(["verify", str(folder)]) == 0
    assert "holds a single result" in publish("results/m", folder)[1]


def test_nothing_of_the_users_is_replaced_and_a_dry_run_writes_nothing(publish, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "README.md").write_text("Mine.")
    assert "has its own README.md" in publish("results/m", folder)[1]
    assert list(digests(folder)) == ["README.md"] and (folder / "README.md").read_text() == "Mine."
    assert "within each other" in publish("results/m", "results/m/all")[1]
    assert "Write hf://you/model or ./you/model" in publish("results/m", "you/model")[1]
    assert publish("results/m", tmp_path / "new", "-n")[0] == 0 and not (tmp_path / "new").exists()
