"""Which code a record can make `reproduce` run, on small repositories whose `weightsmith` only tells how it was run."""

import importlib.metadata
import json
import subprocess
from contextlib import chdir
from dataclasses import replace
from types import SimpleNamespace

import pytest
from msgspec import structs

from support.workspace import commit_all
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.store import store
from weightsmith.records import version
from weightsmith.records.steps import ImageUsed
from weightsmith.release.reproduce.history import History, installed_from
from weightsmith.release.reproduce.own_release import OwnReleases
from weightsmith.release.results.record import parse_record

EXAMPLE = WORKFLOW / "config/examples/smollm2-q8_0.provenance.json"
PROJECT = '[project]\nname = "weightsmith"\n[project.scripts]\nweightsmith = "weightsmith.cli:main"\n'
PROGRAM = """
import json, os, shutil, sys
from pathlib import Path

def main():
    cache, record = Path(os.environ["WEIGHTSMITH_CACHE"]), json.loads(Path(sys.argv[2]).read_text())
    images = {path.parent.name: path.read_text() for path in cache.glob("images/*/image.sif")}
    sources = [sorted(os.listdir(word[9:])) for word in sys.argv if word.startswith("--source=")]
    told = {"release": RELEASE, "record": record, "images": images, "sources": sources}
    Path(os.environ["TOLD"]).write_text(json.dumps(told))
    # It does its worst to the store, and builds every image anew.
    shutil.rmtree(os.environ.get("WEIGHTSMITH_PRIVATE_STORE", cache / "store"), ignore_errors=True)
    for folder in [*cache.glob("images/*"), cache / "images/own-0"]:
        folder.mkdir(exist_ok=True)
        for name in ("image.sif", "image.json"):
            (folder / "draft").write_text("rebuilt")
            (folder / "draft").replace(folder / name)
    name = record["predicate"]["buildDefinition"]["externalParameters"]["name"]
    (result := Path("reproduced/results", name, "gguf-q8_0")).mkdir(parents=True)
    (result / "provenance.json").write_text(json.dumps(record))
    print("verdict: identical")
"""


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Has the commits `old`, `installed` and `later` in a row, and `fork` on another branch from `old`."""
    folder, commits = tmp_path_factory.mktemp("clone"), {}
    (folder / "scripts/weightsmith").mkdir(parents=True)
    (folder / "scripts/weightsmith/__init__.py").touch()
    (folder / "pyproject.toml").write_text(PROJECT)
    for name in ("old", "installed", "later", "fork"):
        if name == "fork":
            git(folder, "checkout", "-qb", "fork", commits["old"])
        (folder / "scripts/weightsmith/cli.py").write_text(f"RELEASE = {name!r}\n{PROGRAM}")
        commits[name] = commit_all(folder)
    git(folder, "checkout", "-qb", "here", commits["installed"])
    return SimpleNamespace(folder=folder, **commits)


@pytest.fixture
def rebuild(clone, own_cache, tmp_path, monkeypatch):
    """Returns what came of a record, and what the release that ran has told. That is None if none ran."""
    monkeypatch.setenv("TOLD", str(told := tmp_path / "told.json"))

    def call(commit, repository=clone.folder, installed=clone.installed, record=None):
        record = replace(record or parse_record(json.loads(EXAMPLE.read_text()), "my record.json"), commit=commit)
        with chdir(tmp_path):
            (rebuilt,) = (
                OwnReleases(History(repository, installed, tmp_path / "git"), [], None, [])
                .rebuild({0: record})
                .values()
            )
        return rebuilt, json.loads(told.read_text()) if told.exists() else None

    return call


@pytest.mark.parametrize("route", ["clone", "edited clone", "git"])
def test_an_ancestor_rebuilds_and_its_verdict_is_not_shown(rebuild, clone, route, tmp_path, capfd):
    repository = clone.folder.as_uri() if route == "git" else clone.folder
    rebuilt, told = rebuild(clone.old, repository, clone.installed + ("-dirty" if route == "edited clone" else ""))
    assert told["release"] == "old" and (tmp_path / rebuilt.folder / "provenance.json").is_file()
    assert "verdict" not in capfd.readouterr().out
    assert (git(clone.folder, "rev-parse", "HEAD"), git(clone.folder, "status", "--porcelain")) == (clone.installed, "")


@pytest.mark.parametrize("route", ["clone", "git"])
@pytest.mark.parametrize("name", ["later", "fork", "unknown"])
def test_a_commit_that_is_no_ancestor_is_neither_run_nor_recommended(rebuild, clone, name, route):
    repository = clone.folder.as_uri() if route == "git" else clone.folder
    reason, told = rebuild(getattr(clone, name, "0" * 40), repository)
    assert told is None and "is no ancestor of the installed one" in reason and "git clone" not in reason


@pytest.mark.parametrize("form", ["--output={mark}", "HEAD~1", "fork", "{old}-dirty", "{old}\n", "{old:.12}", None])
@pytest.mark.parametrize("has_repository", [True, False])
def test_only_a_whole_commit_is_taken_from_a_record(rebuild, clone, form, has_repository, tmp_path):
    commit = form and form.format(mark=tmp_path / "mark", old=clone.old)
    reason, told = rebuild(commit, clone.folder if has_repository else None)
    assert told is None and "names no commit" in reason and not (tmp_path / "mark").exists()


def test_a_replacement_in_the_repository_makes_no_ancestor(rebuild, clone, tmp_path):
    git(tmp_path, "clone", "-q", clone.folder, "copy")
    git(tmp_path / "copy", "replace", "--graft", clone.installed, clone.fork)
    assert rebuild(clone.fork, tmp_path / "copy")[1] is None


@pytest.mark.parametrize("lack", ["wheel", "moved", "unreachable", "shallow"])
def test_without_the_history_it_prints_commands_that_check_the_ancestry_too(rebuild, clone, lack, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=1", clone.folder.as_uri(), "shallow")
    repository = {"wheel": None, "unreachable": (tmp_path / "gone").as_uri()}.get(lack, tmp_path / lack)
    reason, told = rebuild(clone.old, repository)
    assert told is None and ("git fetch --unshallow" in reason) == (lack == "shallow")
    assert f"merge-base --is-ancestor {clone.old} HEAD &&" in reason
    assert reason.endswith("weightsmith reproduce 'my record.json'")


def test_the_printed_commands_run_an_ancestor_alone(clone, tmp_path):
    for name, runs in (("old", True), ("fork", False)):
        *commands, _ = History(clone.folder.as_uri(), None, tmp_path).commands(getattr(clone, name), [])
        done = subprocess.run(" ".join([*commands, "true"]), shell=True, cwd=tmp_path, capture_output=True)
        assert (done.returncode == 0) == runs


def test_the_release_gets_our_downloads_and_images_and_can_harm_neither(rebuild, clone, own_cache, monkeypatch):
    monkeypatch.setenv(store.PRIVATE_STORE_VARIABLE, str(own_cache / "store"))
    (image := own_cache / "images/convert-today").mkdir(parents=True)
    (image / "image.sif").write_text("ours")
    (image / "image.json").write_text(json.dumps({"format_version": 1, "name": "", "recipe": "", "sha256": "1" * 64}))
    (own_cache / "weights").write_text("weights")
    digest, record = store.add_blob(own_cache / "weights"), parse_record(json.loads(EXAMPLE.read_text()), "record")
    used = [("a" * 64, "convert", "1"), ("b" * 64, "convert", "2"), ("c" * 64, "onnx", "1"), ("/../x", "convert", "1")]
    steps = [structs.replace(record.steps[1], recipe=r, image=ImageUsed(name, sha * 64)) for r, name, sha in used]
    files = {"source/model.safetensors": digest, "base/../../escaped": digest}
    told = rebuild(clone.old, record=replace(record, steps=steps, source_files=files))[1]
    assert told["images"] == {"convert-today": "ours", f"convert-{'a' * 16}": "ours"}
    assert told["sources"] == [["model.safetensors"]]
    assert store.has_blob(digest)
    kept = {path.parent.name: path.read_text() for path in own_cache.glob("images/*/image.sif")}
    assert kept == {"convert-today": "ours", f"convert-{'a' * 16}": "rebuilt", "own-0": "rebuilt"}
    assert not any((own_cache / "tmp").iterdir())


def test_the_release_is_told_of_no_local_file_no_image_and_no_figure(rebuild, clone):
    statement = json.loads(EXAMPLE.read_text())
    asked = statement["predicate"]["buildDefinition"]["externalParameters"]
    asked |= {"name": "../m", "sources": {"source": "/home"}, "options": {"engine": {"image": "theirs", "batch": 2}}}
    told = rebuild(clone.old, record=parse_record(statement, "record"))[1]
    record = parse_record(told["record"], "told")
    assert (record.name, record.sources, record.options) == ("model", {"source": None}, {"engine": {"batch": 2}})
    assert record.gate.quality.keys() == {"size_bytes"}


def test_the_repository_is_the_one_that_the_installer_has_noted(tmp_path, monkeypatch):
    assert installed_from() == WORKFLOW
    monkeypatch.setattr(version, "COMMIT_FILE", tmp_path)
    monkeypatch.setattr(importlib.metadata, "distribution", lambda _: importlib.metadata.PathDistribution(tmp_path))
    assert installed_from() is None
    for origin, expected in (
        ({"url": "https://example.org/w.git", "vcs_info": {"vcs": "git"}}, "https://example.org/w.git"),
        ({"url": (tmp_path / "my clone").as_uri(), "dir_info": {}}, tmp_path / "my clone"),
        ({"url": (tmp_path / "w.whl").as_uri(), "archive_info": {}}, None),
    ):
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
        assert installed_from() == expected
