"""What each release has stored still opens whole, verifies and reproduces."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import msgspec
import pytest

from support.hub import REPOSITORY
from support.releases import RELEASES, reproduce, require_history, restore_weights, results_of, unpack
from support.workspace import digests
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.tools import apptainer_program
from weightsmith.host.plan.handoff import checked_part, read_handoffs
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.handoff import HandoffRecord
from weightsmith.records.pins import Pins
from weightsmith.records.provenance import Statement
from weightsmith.records.steps import StoredStep
from weightsmith.release.pages.report import write_report
from weightsmith.release.reproduce.claims import contradiction
from weightsmith.release.reproduce.comparison import is_altered
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.results.evaluation import evaluation
from weightsmith.release.results.record import read_record
from weightsmith.release.results.verification import faults_in
from weightsmith.targets.formats import ARTIFACTS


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


def test_its_handoff_gives_its_judges_figures_as_the_measurement(release):
    handoff = read_handoffs(release / "handoff")["m"]
    (portable,) = (part.removesuffix("/verdict") for part in handoff.record.parts if part.endswith("/verdict"))
    inputs = {role: checked_part(handoff.order(f"{portable}/{role}")) for role in ("verdict", "measured")}
    stored = inputs["verdict"].verdict()
    # The archive has no weights, so the verdict's own file stands in for the artifact.
    gate = evaluation(portable, ARTIFACTS["trtllm-fp16"], inputs | {"artifact": inputs["verdict"]}, [])
    assert gate.quality["mean_kl"] == stored.quality["mean_kl"]
    assert [check.name for check in gate.checks] == [check.name for check in stored.checks]


def test_each_record_has_its_commit_and_gives_its_keys(release):
    for record in map(read_record, results_of(release)):
        assert (record.version, record.commit[:7]) == (release.name, RELEASES[release.name])
        assert not is_altered(record)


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


def test_its_figures_are_measured_again_as_its_gate_took_them(release):
    record = read_record(release / "results/native/trtllm-int4")
    options = model_settings(record, [], evaluated=True)["options"]
    found = options["eval"]["chat_turns"], options["eval"]["activations"], options["trtllm"]["group_size"]
    assert found == {"0.1.0": ("all", "float32", 0), "0.2.0": ("assistant", "runtime", 64)}[release.name]


@pytest.mark.containers
def test_its_store_and_its_lock_file_give_a_hub_model_without_a_download(release, workspace):
    shutil.copytree(release / "steps", workspace.cache / "store/steps")
    for name, digest in digests(release / "source").items():
        (workspace.cache / "store/blobs" / digest[:2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(release / "source" / name, workspace.cache / "store/blobs" / digest[:2] / digest)
    lock = shutil.copy(release / "weightsmith.lock.json", workspace.folder)
    # While the machine still has its network.
    for image in ("fetch", "convert"):
        ensure_image(image, 2)
    apptainer_program()
    offline = workspace.with_environment(HF_HUB_CACHE=workspace.folder / "empty")
    run = offline.after("unshare", "--net", "--map-root-user").build(REPOSITORY, "mlc-q4f16_1").ok()
    assert run.ran == ["mlc-q4f16_1 convert", "normalize"]
    released = read_record(release / "results/native/mlc-q4f16_1").files
    assert digests(workspace.result("mlc-q4f16_1")).items() >= released.items()
    assert Path(lock).read_bytes() == (release / "weightsmith.lock.json").read_bytes()


@pytest.mark.containers
@pytest.mark.release
def test_each_record_reproduces_and_its_folder_then_verifies(release, workspace):
    require_history(release.name)
    folders = results_of(release)
    run, verdicts = reproduce(release, workspace, [folder / "provenance.json" for folder in folders])
    run.ok()
    for folder, (verdict, remarks) in zip(folders, verdicts, strict=True):
        # TensorRT promises no two builds the same bytes.
        if folder.name == "engine-rtx-int4":
            assert verdict in ("identical", "equivalent"), run.output
            continue
        # Calibration sums in its processor's order, and the record may be from another kind.
        if folder.name == "vllm-int4" and verdict == "equivalent":
            assert "not bit-stable across machines: its code and image are the same" in remarks, run.output
            continue
        assert verdict == "identical", run.output
        # The miniature has sampling settings, which today's GGUFs hold. Its vLLM folder is calibrated.
        if folder.name != "vllm-int4":
            assert (f"its own release, Weightsmith {release.name}" in remarks) == folder.name.startswith("gguf-")
        restore_weights(folder, workspace)
        assert (faults_in(folder, read_record(folder)), contradiction(read_record(folder), folder)) == ([], None)
