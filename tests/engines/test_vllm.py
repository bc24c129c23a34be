"""The vLLM builder with a real vLLM, in a build for the CPU. Its steps have no network."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import miniatures
from support.families import VARIANTS
from support.recent import MAKERS, save_published
from support.vllm_image import needs_kernels, vllm_image
from support.workspace import PROGRAMS, SHORT_EVAL, SMOLLM2, Workspace, edit
from weightsmith.host.plan.given import assessment_path

pytestmark = [pytest.mark.containers, pytest.mark.extended, *needs_kernels]

INT4 = "engine-vllm-int4"
MATRIX = "model.layers.0.mlp.down_proj"
CLIENT = Path(__file__).parents[1] / "vllm_cpu/client.py"


def on_cpu(**more):
    engine = {"device": "cpu", "image": str(vllm_image()), "context": 512} | more.pop("engine", {})
    return SHORT_EVAL | {"engine": engine} | more


def engine_checks(record):
    return {check["name"]: check["status"] for check in record["checks"] if check["stage"] == "engine"}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    pc = Workspace.create(tmp_path_factory.mktemp("real")).with_common_store()
    # The source gives these answers a lead of over 5 logits. Rounding can cost 3, and differs between processors.
    rows = [("What is the capital of France?", "Paris"), ("What is the capital of Germany?", "Berlin")]
    tasks = [{"prompt": prompt, "expected": city, "max_tokens": 12, "match": "contains"} for prompt, city in rows]
    (pc.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    options = on_cpu(quantize={"method": "gptq", "tokens": 1280}, eval={"tokens": 256, "tasks": "tasks.jsonl"})
    pc.build(SMOLLM2, INT4, options=options).ok()
    return pc


def test_smollm2s_calibrated_engine_passes_the_gate_and_answers_its_tasks_in_vllm(real):
    record = real.record(INT4)
    assert (record["passed"], record["level"], record["method"]) == (True, "ran", "gptq")
    assert engine_checks(record) == dict.fromkeys(
        ["finite logits", "logits", "generation", "chat prompt", "stop ids"], "passed"
    )
    assert 0.02 < record["quality"]["mean_kl"] < 0.3 and record["quality"]["task_score"] == 1
    assert record["tasks"]["runtime"].startswith("vLLM") and "built from" not in " ".join(record["notes"])


def test_it_is_served_on_loopback_to_an_openai_client_that_has_the_key(real):
    unplugged = real.after("unshare", "--net").with_environment(WEIGHTSMITH_API_KEY="s3cret")
    serving = [PROGRAMS / "weightsmith", "serve", real.result(INT4), "--image", vllm_image(), "--port", "0"]
    seen = json.loads(unplugged.run(sys.executable, CLIENT, *serving).ok().output.splitlines()[-1])
    assert "Paris" in seen["answer"]
    assert (seen["without_key"], seen["invocations"], seen["allowed_origin"]) == (401, 404, None)
    assert seen["listening"] == ["127.0.0.1"] and seen["usage_statistics"] == "VLLM_NO_USAGE_STATS=1"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    pc = Workspace.create(tmp_path_factory.mktemp("small")).with_common_store()
    source = miniatures.llama32().save(pc.folder.parent / "llama")
    pc.build(source, INT4, options=on_cpu()).ok()
    return pc, source


def changing_weights(change):
    def plant(folder):
        weights = load_file(folder / "model.safetensors")
        change(weights)
        save_file(weights, folder / "model.safetensors")

    return plant


@changing_weights
def delete_a_scale(weights):
    del weights[f"{MATRIX}.weight_scale"]


@changing_weights
def swap_the_nibbles(weights):
    for name in (name for name in weights if name.endswith("weight_packed")):
        pairs = weights[name].view(np.uint8)
        weights[name] = (pairs << 4 | pairs >> 4).view(np.int32)


def spoil_the_chat(folder):
    edit(folder / "tokenizer_config.json", "assistant", "robot")
    stops = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(stops | {"eos_token_id": [5]}))


@pytest.mark.parametrize(
    ("plant", "phrases"),
    [
        (delete_a_scale, ["logits` failed"]),
        (swap_the_nibbles, ["`logits`"]),
        pytest.param(spoil_the_chat, ["`chat prompt`", "`stop ids`"], marks=pytest.mark.release),
    ],
)
def test_a_planted_fault_fails_the_gate(small, tmp_path, plant, phrases):
    pc, source = small
    folder = shutil.copytree(pc.result(INT4), tmp_path / "engine", copy_function=shutil.copyfile)
    plant(folder)
    names = [each["name"] for each in pc.record(INT4, "provenance.json")["subject"]]
    model = {
        "source": source,
        "targets": [INT4],
        "options": on_cpu(),
        "given": {"files": {name: folder / name for name in names}},
    }
    pc.elsewhere(tmp_path.name).snakemake({"models": {"m": model}}, assessment_path("m")).refused(*phrases)


@pytest.mark.release
@pytest.mark.parametrize(
    ("family", "precision"),
    [*((name, "int4") for name in VARIANTS), ("qwen3", "bf16"), ("qwen3", "fp8")],
)
def test_each_family_runs_in_vllm(warm, tmp_path, family, precision):
    target = f"engine-vllm-{precision}"
    warm.build(VARIANTS[family]().save(tmp_path / family), target, options=on_cpu(engine={"context": 256})).ok()
    assert warm.record(target)["level"] == "ran"


@pytest.mark.release
@pytest.mark.parametrize(
    ("model", "precision", "draft"),
    [
        ("qwen3_5", "int4", None),
        ("qwen3_5", "bf16", "mtp"),
        ("qwen3_5_moe", "bf16", None),
    ],
)
def test_a_hybrid_and_a_mixture_of_experts_run_in_vllm(warm, tmp_path, model, precision, draft):
    published = MAKERS[model]()
    # As published. vLLM's kernel takes no smaller ones.
    published.config["text_config"] |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    target, source = f"engine-vllm-{precision}", save_published(tmp_path, {model: published})[model]
    warm.build(source, target, options=on_cpu(engine={"draft": draft} if draft else {})).ok()
    record = warm.record(target)
    assert record["level"] == "ran" and ("draft_acceptance" in record["speed"]) == bool(draft)
