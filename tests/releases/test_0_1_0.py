"""What Weightsmith 0.1.0 has stored still opens, verifies and reproduces."""

import json
import re
import shutil
from contextlib import chdir
from dataclasses import replace

import msgspec
import pytest

from support.hub import REPOSITORY
from support.releases import hub_of, unpack
from support.workspace import NO_EVAL, digests, edit, sha256
from weightsmith.host.config.options import BLOCKS
from weightsmith.host.images import recipes
from weightsmith.host.store.keys import gives_key
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.handoff import HandoffRecord
from weightsmith.records.options import stated
from weightsmith.records.pins import Pins
from weightsmith.records.provenance import Statement
from weightsmith.records.steps import StoredStep
from weightsmith.release.rebuild_config import model_settings
from weightsmith.release.record import read_record
from weightsmith.release.report import write_report
from weightsmith.release.verification import faults_in


@pytest.fixture
def release(tmp_path):
    return unpack("0.1.0", tmp_path / "release")


def results_of(release):
    return sorted(release.glob("results/*/*"))


def is_within(old, new):
    """A record may gain keys, but it loses none, and no value changes."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize(
    ("pattern", "shape", "count"),
    [
        ("results/*/*/provenance.json", Statement, 9),
        ("results/*/*/eval.json", Evaluation, 9),
        ("weightsmith.lock.json", Pins, 1),
        ("handoff/*/handoff.json", HandoffRecord, 1),
        ("steps/*.json", StoredStep, 30),
    ],
)
def test_each_record_opens_whole(release, pattern, shape, count):
    paths = list(release.glob(pattern))
    assert len(paths) >= count
    for path in paths:
        stored = json.loads(path.read_text())
        assert is_within(stored, msgspec.to_builtins(msgspec.convert(stored, shape))), path


def test_each_step_gives_its_key_and_its_image_is_still_made_from_the_same_recipe(release):
    """But for the images whose packages have been renewed since."""
    for record in map(read_record, results_of(release)):
        assert (record.version, record.commit[:7]) == ("0.1.0", "cd97cf2")
        for step in record.steps:
            assert gives_key(step, step.key)
            is_renewed = step.image.name in ("llamacpp", "reference", "upstream")
            assert (recipes.recipe(step.image.name).digest == step.recipe) != is_renewed


def test_its_results_give_its_report(release):
    before = {kind: (release / f"results/report.{kind}").read_text() for kind in ("json", "csv")}
    with chdir(release):
        write_report()
    assert is_within(json.loads(before["json"]), json.loads((release / "results/report.json").read_text()))
    rows = zip(before["csv"].splitlines(), (release / "results/report.csv").read_text().splitlines(), strict=True)
    assert all(new.startswith(f"{old},") for old, new in rows)


def test_a_rebuild_states_every_option_that_has_a_default_so_that_a_new_default_changes_nothing(release):
    for record in map(read_record, results_of(release)):
        options = model_settings(record, [], evaluated=True)["options"]
        for block in options.keys() - {"engine"}:
            # A record can be rebuilt on any machine, so it names no device to calibrate on.
            assert stated(BLOCKS[block]()).keys() - {"device"} <= options[block].keys(), (record.target, block)


@pytest.mark.containers
@pytest.mark.extended
def test_each_record_reproduces_and_its_folder_then_verifies(release, workspace):
    folders = results_of(release)
    with hub_of(release) as hub:
        user = workspace.with_environment(HF_ENDPOINT=hub.address, no_proxy="*", CUDA_VISIBLE_DEVICES="")
        run = user.weightsmith("reproduce", *(folder / "provenance.json" for folder in folders)).ok()
    verdicts = dict(re.findall(r"^(\S+ \S+), from .*\nverdict: (.+)", run.output, re.MULTILINE))
    # TensorRT promises no two builds the same bytes.
    assert verdicts.pop("engine engine-rtx-int4") in ("identical", "equivalent")
    assert list(verdicts.values()) == ["identical"] * 8, run.output

    rebuilt = {sha256(path): path for path in workspace.folder.glob("reproduced/results/*/*/*")}
    for folder in folders:
        record = read_record(folder)
        for name, digest in record.files.items():
            if digest in rebuilt:
                shutil.copyfile(rebuilt[digest], folder / name)
        assert set(faults_in(folder, record)) <= {"model.engine is missing"}
    assert "verified" in workspace.weightsmith("verify", release / "results/native/gguf-q4_k_m").ok().output


@pytest.mark.containers
def test_after_a_change_of_code_a_hub_model_is_rebuilt_offline_from_its_store(release, workspace):
    shutil.copytree(release / "steps", workspace.cache / "store/steps")
    for name, digest in digests(release / "source").items():
        (workspace.cache / "store/blobs" / digest[:2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(release / "source" / name, workspace.cache / "store/blobs" / digest[:2] / digest)
    shutil.copy(release / "weightsmith.lock.json", workspace.folder)
    user = workspace.with_own_code().with_environment(HF_HUB_CACHE=workspace.folder / "empty")
    edit(user.code("errors.py"), "\n\nclass UserError", "\nUNUSED = 1\n\n\nclass UserError")
    offline = replace(user, prefix=("unshare", "--net", "--map-root-user"))
    unnamed = {"gguf": {"name": "", "license": "", "base_model": ""}}
    run = offline.build(REPOSITORY, "gguf-q8_0", options=NO_EVAL | unnamed).ok()
    assert run.ran == ["gguf-q8_0 convert", "normalize"]
    assert sha256(user.gguf("q8_0")) in read_record(release / "results/native/gguf-q8_0").files.values()
    assert (user.folder / "weightsmith.lock.json").read_bytes() == (release / "weightsmith.lock.json").read_bytes()
