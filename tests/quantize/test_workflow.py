import json
import re

import pytest

from support import miniatures, tokenizers
from support.jetsons import H100, stand_in_nvidia_smi
from support.workspace import NO_EVAL, SHORT_EVAL, SMOLLM2, digests
from weightsmith.base.errors import UserError
from weightsmith.host.gpu.machine import find_gpu
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site

GPTQ = {"quantize": {"method": "gptq"}}


def refusals(source, target, options):
    config = {"models": {"m": {"source": str(source), "targets": [target], "options": options}}}
    return Plan(config, Site("", online=False)).models["m"].refusals.get(target, "")


@pytest.mark.parametrize(
    ("target", "options", "phrase"),
    [
        ("vllm-int4", {"quantize": {"text": "a.txt"}}, "Add `method: gptq`"),
        ("gguf-iq2_m", {}, "Pass --calibrate"),
        ("trtllm-int4", GPTQ | {"trtllm": {"group_size": 0}}, "Remove options.trtllm.group_size"),
        ("trtllm-int4", {"trtllm": {"group_size": 32}}, "`32` is not valid"),
    ],
)
def test_options_that_contradict_each_other_are_refused(llama, target, options, phrase):
    with pytest.raises(UserError, match=re.escape(phrase)):
        refusals(llama, target, options)


def test_upstreams_converters_take_calibration(own_cache, llama, tmp_path):
    assert refusals(llama, "onnx-int4", GPTQ | {"onnx": {"converter": "upstream"}}) == ""
    foreign = miniatures.llama32(model_type="granite", architectures=["GraniteForCausalLM"]).save(tmp_path / "foreign")
    assert refusals(foreign, "onnx-int4", GPTQ) == ""
    assert refusals(foreign, "gguf-q4_0", GPTQ) == refusals(llama, "gguf-iq2_m", GPTQ) == ""


@pytest.mark.parametrize(
    ("options", "ours"),
    [
        (GPTQ, ["q4_0", "iq4_nl", "q4_k_m", "iq2_xs", "auto"]),
        (GPTQ | {"gguf": {"imatrix": "text.txt"}}, ["q4_0", "iq4_nl", "auto"]),
        ({"gguf": {"imatrix": "text.txt"}}, ["auto"]),
    ],
)
def test_which_ggufs_hold_our_codes(own_cache, llama, tmp_path, monkeypatch, options, ours):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("text")
    kinds = ["q8_0", "q4_0", "iq4_nl", "q4_k_m", "iq2_xs", "iq1_s", "tq2_0", "auto"]
    options = options | {"quantize": options.get("quantize", {}) | {"fit": "1MB"}}
    settings = {"source": str(llama), "targets": [f"gguf-{kind}" for kind in kinds], "options": options}
    model = Plan({"models": {"m": settings}}, Site("", online=False)).models["m"]
    assert [kind for kind in kinds if model.has_codes(model.targets[f"gguf-{kind}"])] == ours


def calibrate(workspace, source):
    options = SHORT_EVAL | {"quantize": {"tokens": 1280}}
    flags = ["--", "--config", f"models={json.dumps({'m': {'options': options}})}", "-c1"]
    return workspace.weightsmith("build", source, "--name=m", "--calibrate", "--to=vllm-int4,gguf-q4_0", *flags).ok()


@pytest.mark.containers
@pytest.mark.release
def test_a_calibrated_result_is_shown_beside_the_plain_one_and_is_reproduced_with_other_threads(warm, llama):
    assert "Pass --calibrate" in warm.build(llama, "vllm-int4", options=SHORT_EVAL).ok().output
    (warm.folder / "results/m").rename(warm.folder / "results/plain")
    calibrate(warm, llama)
    kls = [f"{warm.record('vllm-int4', name=name)['quality']['mean_kl']:.2g}" for name in ("plain", "m")]
    table = (warm.folder / "results/report.html").read_text().partition('class="calibration"')[2]
    assert re.search(rf"vllm-int4</td>\D+{kls[0]}</td>\D+{kls[1]}</td>\D+>plain<", table)
    audit = warm.weightsmith("audit", warm.gguf("q4_0"), "--source", llama)
    audit.refused("verdict: inconclusive", "calibration that the file claims")
    run = warm.weightsmith(
        "reproduce", warm.result("vllm-int4"), warm.result("gguf-q4_0"), "--source", llama, "--", "-c3"
    )
    assert run.ok().output.count("verdict: identical") == 2


@pytest.mark.containers
@pytest.mark.extended
def test_one_calibration_serves_all_formats_on_the_models_text_or_the_users(warm, llama, tmp_path):
    run = calibrate(warm, llama)
    shared = re.findall(r"^m quantize (\w+): (?:ran|cached)", run.output, re.MULTILINE)
    assert sorted(shared) == ["compile", "sensitivity", "text"]
    assert "Pass --calibrate" not in run.output and "of text that the model wrote itself" in run.output
    assert "vllm serve ." in (warm.result("vllm-int4") / "README.md").read_text()
    assert [check["status"] for check in warm.record("gguf-q4_0")["checks"] if check["name"] == "codes"] == ["passed"]

    (text := tmp_path / "mine.txt").write_text("\n".join(tokenizers.corpus()))
    before, options = digests(warm.result("vllm-int4")), NO_EVAL | {"quantize": {"method": "gptq", "text": text}}
    run = warm.build(llama, "vllm-int4", "gguf-iq3_xs", options=options).ok()
    assert "overlaps the evaluation text" in run.output
    assert digests(warm.result("vllm-int4"))["model.safetensors"] != before["model.safetensors"]
    assert warm.record("gguf-iq3_xs")["method"] == "gptq"
    recipe = warm.record("gguf-iq3_xs", "provenance.json")["predicate"]["buildDefinition"]["internalParameters"]
    assert not {"targets.gguf.imatrix", "targets.gguf.quantize"} & {step["step"] for step in recipe["steps"]}
    warm.weightsmith("reproduce", warm.result("vllm-int4"), "--source", llama).refused("calibration text was local")


@pytest.mark.parametrize(
    ("profile", "gpu", "partitions", "options", "on_gpu"),
    [
        ("cuda", True, "", {}, 3),
        ("cuda", True, "", {"text": "text.txt"}, 2),
        ("cuda", True, "", {"device": "cpu"}, 0),
        ("cuda", False, "", {}, 0),
        ("none", True, "", {}, 0),
        ("slurm", False, "main* gpu:h100:8(S:0-1)", {}, 3),
        ("slurm", True, "main* (null)\nfast gpu:8", {}, 0),
        ("slurm", False, "main* (null)", {"device": "cuda"}, 3),
    ],
)
def test_calibration_asks_for_a_gpu_where_the_profile_has_one(
    workspace, llama, tmp_path, profile, gpu, partitions, options, on_gpu
):
    programs = stand_in_nvidia_smi(tmp_path / "bin", *([H100] if gpu else []))
    (programs / "sinfo").write_text(f"#!/bin/sh\necho '{partitions}'\n")
    (programs / "sinfo").chmod(0o755)
    (workspace.folder / "text.txt").write_text("text")
    flags = [
        "--dry-run",
        f"--set-resource-scopes={profile.replace('slurm', 'cluster')}=global",
        "--until=round_weights",
    ]
    options = NO_EVAL | {"quantize": {"method": "gptq", **options}}
    run = workspace.with_programs(programs).build(llama, "vllm-int4", options=options, flags=flags).ok()
    assert len(re.findall(r"input: \S+/cuda\.", run.output)) == run.output.count("gpu=1") == on_gpu


@pytest.mark.hardware
def test_calibration_on_this_gpu_halves_the_loss(workspace):
    if find_gpu() is None:
        pytest.skip("needs an NVIDIA GPU")
    options = GPTQ | {"eval": {"max_kl": 0.16}}
    run = workspace.build(SMOLLM2, "vllm-int4", options=options, flags=["--profile", WORKFLOW / "cuda"]).ok()
    assert "Calibration ran the model on an NVIDIA" in run.output
