"""What each release has stored still opens whole, verifies and reproduces."""

import json
import re
import shutil
from contextlib import chdir

import msgspec
import pytest

from support.releases import RELEASES, hub_of, restore_ggufs, results_of, unpack
from support.workspace import sha256
from weightsmith.host.config.options import BLOCKS
from weightsmith.host.images import recipes
from weightsmith.host.store.keys import gives_key
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.handoff import HandoffRecord
from weightsmith.records.options import stated
from weightsmith.records.pins import Pins
from weightsmith.records.provenance import Statement
from weightsmith.records.steps import StoredStep
from weightsmith.release.pages.report import write_report
from weightsmith.release.reproduce.claims import contradiction
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.results.record import read_record
from weightsmith.release.results.verification import faults_in

RENEWED_IMAGES = {"0.1.0": ("llamacpp", "reference", "upstream"), "0.2.0": ()}


@pytest.fixture(params=RELEASES)
def release(request, tmp_path):
    return unpack(request.param, tmp_path / request.param)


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
        assert (record.version, record.commit[:7]) == (release.name, RELEASES[release.name])
        for step in record.steps:
            assert gives_key(step, step.key)
            is_renewed = step.image.name in RENEWED_IMAGES[release.name]
            assert (recipes.recipe(step.image.name).digest == step.recipe) != is_renewed


def test_its_results_give_its_report(release):
    before = {kind: (release / f"results/report.{kind}").read_text() for kind in ("json", "csv")}
    with chdir(release):
        write_report()
    stored = json.loads(before["json"])
    # The archive's hand-off comes from another working folder than its report.
    assert not stored.pop("handoffs", None)
    assert is_within(stored, json.loads((release / "results/report.json").read_text()))
    rows = zip(before["csv"].splitlines(), (release / "results/report.csv").read_text().splitlines(), strict=True)
    assert all(new.startswith(f"{old},") for old, new in rows)


def test_a_rebuild_states_every_option_that_has_a_default_so_that_a_new_default_changes_nothing(release):
    for record in map(read_record, results_of(release)):
        options = model_settings(record, list(release.glob("tasks.jsonl")), evaluated=True)["options"]
        for block in options.keys() - {"engine"}:
            # A record can be rebuilt on any machine, so it names no device to calibrate on.
            assert stated(BLOCKS[block]()).keys() - {"device"} <= options[block].keys(), (record.target, block)


@pytest.mark.containers
@pytest.mark.release
def test_each_record_reproduces_and_its_folder_then_verifies(release, workspace):
    folders = results_of(release)
    with hub_of(release) as hub:
        user = workspace.with_environment(HF_ENDPOINT=hub.address, no_proxy="*", CUDA_VISIBLE_DEVICES="")
        run = user.weightsmith("reproduce", *(folder / "provenance.json" for folder in folders))
    verdicts = dict(re.findall(r"^(\S+ \S+), from .*\nverdict: (.+)", run.output, re.MULTILINE))
    # TensorRT promises no two builds the same bytes.
    assert verdicts.pop("engine engine-rtx-int4") in ("identical", "equivalent")
    # The miniature has sampling settings. Upstream's converter wrote some of them into a GGUF, and ours none.
    assert verdicts.pop("upstream gguf-q8_0") == "equivalent"
    assert {verdict for name, verdict in verdicts.items() if "gguf" not in name} == {"identical"}, run.output
    assert "CHANGELOG.md" in run.output and len(verdicts) == len(folders) - 2
    folders.remove(release / "results/upstream/gguf-q8_0")
    restore_ggufs(release, workspace.elsewhere(), folders)

    rebuilt = {sha256(path): path for path in workspace.folder.glob("reproduced/results/*/*/*")}
    for folder in folders:
        record = read_record(folder)
        for name, digest in record.files.items():
            if digest in rebuilt:
                shutil.copyfile(rebuilt[digest], folder / name)
        assert set(faults_in(folder, record)) <= {"model.engine is missing"}
        assert contradiction(record, folder) is None
    assert "verified" in workspace.weightsmith("verify", release / "results/native/gguf-q4_k_m").ok().output
