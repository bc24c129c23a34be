"""Somebody's files in an ordinary run: verified or only measured, and never taken for our own."""

import json

import pytest

from support import ggufs
from support.workspace import SHORT_EVAL, one_model, sha256
from weightsmith.base.errors import UserError
from weightsmith.host.locations import work
from weightsmith.host.plan.given import assessment_path
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
from weightsmith.host.steps.request import Request
from weightsmith.host.store.manifest import Manifest
from weightsmith.records.steps import Origin
from weightsmith.release import jobs


def with_given(source, files, **settings):
    config = one_model(str(source), ["gguf-q8_0"], SHORT_EVAL)
    config["models"]["m"]["given"] = {"files": {name: str(path) for name, path in files.items()}, **settings}
    return config


@pytest.mark.containers
def test_a_file_with_two_faults_gets_both_findings_is_measured_all_the_same_and_is_not_released(warm, llama, normalize):
    ours = normalize(llama).gguf("q8_0")
    file = ggufs.Editable(ours)
    file.keys["tokenizer.ggml.add_bos_token"] = False
    file.tensors["blk.0.ffn_down.weight"] = file.tensors["blk.1.ffn_down.weight"]
    files, wanted = {"model.gguf": file.save(warm.folder.parent / "theirs.gguf")}, assessment_path("m")

    run = warm.snakemake(with_given(llama, files), "--", wanted)
    run.refused("`tensors` failed", "blk.0.ffn_down.weight", "Also `BOS count` failed")
    run = warm.snakemake(with_given(llama, files, verify=False), "--", wanted).ok()
    assert run.ran == ["gguf-q8_0 measure", "gguf-q8_0 samples", "gguf-q8_0 speed"]
    measured = json.loads((warm.folder / wanted).read_text())
    assert measured["quality"]["size_bytes"] == files["model.gguf"].stat().st_size
    assert measured["speed"]["tokens_per_second"] > 0
    assert not (warm.folder / "results").exists()
    assert "given" in json.loads((warm.folder / work("gguf-q8_0/artifact", "m")).read_text())["sources"]

    warm.build(llama, "gguf-q8_0", options=SHORT_EVAL).ok()
    assert sha256(warm.gguf("q8_0")) != sha256(files["model.gguf"])
    assert measured["quality"]["mean_kl"] > 10 * warm.record("gguf-q8_0")["quality"]["mean_kl"]


def test_the_release_job_refuses_their_manifest_even_if_snakemake_offers_it(tmp_path):
    Manifest({"model.gguf": "0" * 64}, sources={"given": Origin([])}).save(tmp_path / "artifact.json")
    request = Request({"artifact": tmp_path / "artifact.json"}, tmp_path / "result.json", None)
    for job in (jobs.release_result, jobs.hand_off):
        with pytest.raises(UserError, match="was not built here"):
            job(None, request)


def test_a_missing_file_and_a_name_that_leaves_the_folder_are_refused(llama, tmp_path, own_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Plan(with_given(llama, {"model.gguf": llama / "config.json"}), Site()).results() == {}
    with pytest.raises(UserError, match=r"no such file\. Correct models\.m\.given\.files"):
        Plan(with_given(llama, {"model.gguf": tmp_path / "none.gguf"}), Site())
    with pytest.raises(UserError, match="A name is a relative path"):
        Plan(with_given(llama, {"../model.gguf": llama / "config.json"}), Site())
