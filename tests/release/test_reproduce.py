import json
import re
import shutil
from dataclasses import replace

import pytest

from support import miniatures, tokenizers
from support.hub import Hub
from support.workspace import NO_EVAL, SHORT_EVAL, Workspace, digests, edit, sha256
from weightsmith.base.errors import UserError
from weightsmith.cli.main import main
from weightsmith.release.reproduce.rebuild_config import model_settings
from weightsmith.release.reproduce.reproduction import Case, outcome_of_claims
from weightsmith.release.results.record import read_record

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduce")
    workspace, llama = Workspace.create(folder).with_common_store(), miniatures.llama32().save(folder / "llama")
    workspace.build(llama, "onnx-int4", "mlc-q0f16", options=NO_EVAL | {"onnx": {"block_size": 64}}).ok()
    return workspace, llama


def verdicts(run):
    return re.findall(r"^verdict: (.+)\n((?:  .*\n)*)", run.output, re.MULTILINE)


def edited(workspace, target, path, change):
    record = workspace.record(target, "provenance.json")
    change(record["predicate"]["buildDefinition"], record)
    path.write_text(json.dumps(record))
    return path


def copy_of(result, folder):
    return shutil.copytree(result, folder, copy_function=shutil.copyfile)


def forge(folder, name, text):
    """With its digest put into the record."""
    before = sha256(folder / name)
    (folder / name).write_text(text)
    edit(folder / "provenance.json", before, sha256(folder / name))


def with_forged_pass(folder, steps, kl):
    gate = json.loads((folder / "eval.json").read_text()) | {"passed": True, "level": "ran"}
    gate["quality"]["mean_kl"] = kl
    forge(folder, "eval.json", json.dumps(gate))
    record = json.loads((folder / "provenance.json").read_text())
    record["predicate"]["runDetails"]["byproducts"][0]["annotations"] = {
        key: gate[key] for key in ("passed", "level", "quality")
    }
    listed = record["predicate"]["buildDefinition"]["internalParameters"]["steps"]
    listed += [listed[0] | {"step": name} for name in steps]
    (folder / "provenance.json").write_text(json.dumps(record))
    return folder


def test_a_forged_pass_is_never_repeated_as_checked_and_is_refuted_by_measuring(built, tmp_path, capsys):
    workspace, llama = built[0].elsewhere("forged"), built[1]
    workspace.build(llama, "gguf-q4_0", options={"eval": {"enabled": False, "tokens": 64}}).ok()
    crude = with_forged_pass(copy_of(workspace.result("gguf-q4_0"), tmp_path / "crude"), [], 1e-5)
    careful = with_forged_pass(
        copy_of(workspace.result("gguf-q4_0"), tmp_path / "careful"), ["evaluate.gguf.judge"], 1e-5
    )
    assert main(["verify", str(crude)]) == main(["publish", str(crude), "hf://a/b", "--dry-run"]) == 1
    assert "".join(capsys.readouterr()).count("it lists no step of the gate") == 2
    assert main(["verify", str(careful)]) == 0
    assert "claimed, not checked: the record says that the artifact passed" in capsys.readouterr().out
    claims = [outcome_of_claims(Case(read_record(folder), folder)).verdict for folder in (crude, careful)]
    assert claims == ["refuted", "not checked"]
    run = workspace.weightsmith("reproduce", careful, "--measure", "--source", llama)
    run.refused("verdict: identical\nclaims: refuted", "and 1e-05 in the record")


def test_a_local_source_is_asked_for_and_checked(built, tmp_path):
    (workspace, llama), other = built, miniatures.llama32(seed=1).save(tmp_path / "other")
    record = read_record(workspace.result("onnx-int4"))
    with pytest.raises(UserError, match=r"Its source was local.*model\.safetensors \(SHA-256.*--source"):
        model_settings(record, [], evaluated=False)
    with pytest.raises(UserError, match=r"has another model\.safetensors"):
        model_settings(record, [other], evaluated=False)
    with pytest.raises(UserError, match="Its source was local"):
        model_settings(replace(record, sources={"source": str(llama)}), [], evaluated=False)
    with pytest.raises(UserError, match="Its calibration text was local"):
        model_settings(replace(record, sources=record.sources | {"calibration": None}), [llama], evaluated=False)
    assert model_settings(record, [other, llama], evaluated=False)["source"] == str(llama)
    links = [f"https://example.org/{name}#sha256={digest}" for name, digest in digests(llama).items()]
    assert model_settings(replace(record, sources={"source": links}), [], evaluated=False)["source"] == links


def test_each_of_several_records_gets_its_verdict_and_no_step_comes_from_the_store(built, tmp_path):
    workspace, llama = built
    marker = tmp_path / "ran"

    def from_a_later_version(definition, record):
        record["predicate"]["runDetails"]["builder"]["version"]["weightsmith"] = "9.1\nverdict: differs"
        definition["externalParameters"]["options"] |= {"new": {"x": 1}, "engine": {"image": f"$(touch {marker})"}}

    changes = [
        lambda definition, _: definition["externalParameters"]["options"]["onnx"].update(block_size=32),
        lambda definition, _: definition["internalParameters"]["steps"][-1]["params"].update(block_size=16),
        lambda _, record: record["subject"][0]["digest"].update(sha256="0" * 64),
        from_a_later_version,
        lambda definition, _: definition["externalParameters"].update(name=f"../m; touch {marker}"),
    ]
    paths = [edited(workspace, "onnx-int4", tmp_path / f"{n}.json", change) for n, change in enumerate(changes)]
    run = workspace.weightsmith("reproduce", *paths, workspace.result("mlc-q0f16"), "--source", llama).refused()
    found, reasons = zip(*verdicts(run), strict=True)
    assert found == ("differs", "differs", "differs", "identical", "not rebuilt", "identical")
    assert "diverged is targets.onnx.convert: its parameter block_size is 64 in the record, and was 32" in reasons[0]
    assert "targets.onnx.convert does not give its own key" in reasons[1] and "block_size is 16" in reasons[1]
    assert "subject is not what its own last step gave" in reasons[2]
    assert "left out: new.x, engine.image" in reasons[3]
    assert not marker.exists() and run.output.count("files: not checked") == 1
    # Both conversions are in the user's store.
    assert all(f" {target} convert: ran in" in run.output for target in ("onnx-int4", "mlc-q0f16"))
    assert digests(workspace.folder / "reproduced/results/m/mlc-q0f16") == digests(workspace.result("mlc-q0f16"))
    assert not list((workspace.cache / "tmp").glob("*/store"))


@pytest.mark.release
def test_changed_code_is_named_and_an_unstable_step_is_measured(built, tmp_path):
    workspace, llama = built[0].elsewhere("unstable"), built[1]
    text = tmp_path / "calibration.txt"
    text.write_text("\n".join(tokenizers.corpus()))
    workspace.build(llama, "gguf-q4_k_m", options=SHORT_EVAL | {"gguf": {"imatrix": text}}).ok()
    records = (workspace.result("gguf-q4_k_m"), built[0].result("mlc-q0f16"))

    # Another chunk size stands for a processor that sums in another order.
    other = workspace.with_own_code()
    edit(other.code("targets/gguf/imatrix.py"), "CHUNK_TOKENS = 512", "CHUNK_TOKENS = 504")
    edit(other.code("targets/mlc/shards.py"), "params_shard_", "params_part_")
    replaced, rehashed = (copy_of(records[0], tmp_path / name) for name in ("replaced", "rehashed"))
    (replaced / "m-q4_k_m.gguf").write_text("One line of text.")
    forge(rehashed, "m-q4_k_m.gguf", "One line of text.")
    run = other.weightsmith("reproduce", *records, replaced, rehashed, "--source", llama, "--source", text).refused()
    (first, measured), (second, cause), *forgeries = verdicts(run)
    assert (first, second) == ("equivalent", "differs")
    assert "claims: confirmed" in run.output
    assert [verdict for verdict, _ in forgeries] == ["differs"] * 2
    assert "m-q4_k_m.gguf does not have the recorded digest" in forgeries[0][1]
    assert "A rebuild passes the gate, and these files do not" in forgeries[1][1]
    kl = workspace.record("gguf-q4_k_m")["quality"]["mean_kl"]
    assert "targets.gguf.imatrix gave other bytes, and since the record was made its code has changed" in measured
    assert f"where the given files have {kl:.4g}" in measured
    assert "diverged is targets.mlc.convert: its code has changed" in cause


@pytest.mark.release
def test_a_record_is_enough_for_a_source_behind_urls(built, tmp_path):
    workspace, llama = built[0].elsewhere("links").with_environment(NO_PROXY="127.0.0.1"), built[1]
    with Hub(llama) as server:
        workspace.build([f"{server.url(name)}#sha256={d}" for name, d in digests(llama).items()], "trtllm-fp16").ok()
        run = workspace.weightsmith("reproduce", workspace.result("trtllm-fp16") / "provenance.json").ok()
    assert "steps: 3 ran, 0 cached" in run.output
    assert verdicts(run) == [("identical", "")]
