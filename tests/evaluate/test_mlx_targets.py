"""Our MLX folders in the real mlx-lm."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import miniatures, oracles
from support.families import VARIANTS
from support.recent import save_recent
from support.workspace import SHORT_EVAL, Workspace, edit
from weightsmith.host.plan.given import assessment_path
from weightsmith.model.grid import Grid
from weightsmith.model.tensors import BF16
from weightsmith.quantize.plain import round_with_minimum

pytestmark = [pytest.mark.containers, pytest.mark.extended]

TEXT_ONLY = SHORT_EVAL | {"normalize": {"text_only": True}}
CALIBRATED = {"quantize": {"method": "gptq", "tokens": 1280}}
RECENT = ("qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_moe", "smollm3")


def source_of(name, folder):
    return save_recent(folder, name)[name] if name in RECENT else VARIANTS[name]().save(folder / name)


def passed(record):
    return {check["name"] for check in record["checks"] if check["status"] == "passed"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    pc = Workspace.create(tmp_path_factory.mktemp("mlx")).with_common_store()
    source = miniatures.llama32().save(pc.folder.parent / "llama")
    pc.build(source, "mlx-int4", "mlx-int8", options=SHORT_EVAL).ok()
    return pc, source


def test_both_kinds_run_in_mlx_lm_and_lose_what_their_bits_allow(built):
    records = [built[0].record(target) for target in ("mlx-int4", "mlx-int8")]
    for record in records:
        assert record["level"] == "ran" and passed(record) >= {
            "logits",
            "logits with the cache",
            "chat prompt",
            "stop ids",
        }
    assert records[1]["quality"]["mean_kl"] < records[0]["quality"]["mean_kl"] / 50


def release(*values):
    return pytest.param(*values, marks=pytest.mark.release)


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("qwen3_5_moe", "mlx-int4", CALIBRATED),
        ("gemma4", "mlx-int4", {}),
        *(release(name, "mlx-int4", {}) for name in (*VARIANTS, "qwen3_5", "gemma4_moe", "smollm3")),
        release("gemma4_moe", "mlx-int8", CALIBRATED),
        release("phi3", "mlx-int4", CALIBRATED),
    ],
)
def test_each_architecture_runs_in_mlx_lm(warm, tmp_path, name, target, options):
    warm.build(source_of(name, tmp_path), target, options=TEXT_ONLY | options).ok()
    record = warm.record(target)
    assert record["level"] == "ran" and passed(record) >= {"tensors", "logits", *(["codes"] if options else [])}


def swap_the_nibbles(folder):
    weights = load_file(folder / "model.safetensors")
    pairs = weights["model.layers.0.mlp.up_proj.weight"].view(np.uint8)
    save_file(
        weights | {"model.layers.0.mlp.up_proj.weight": (pairs << 4 | pairs >> 4).view(np.uint32)},
        folder / "model.safetensors",
    )


def lose_a_scale(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.0.mlp.up_proj.scales"]
    save_file(weights, folder / "model.safetensors")


def spoil_the_settings(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 100.0}))
    (folder / "generation_config.json").write_text('{"eos_token_id": 5}')
    edit(folder / "tokenizer_config.json", "assistant", "robot")


@pytest.mark.parametrize(
    ("plant", "checks"),
    [
        (swap_the_nibbles, ["tensors"]),
        (spoil_the_settings, ["hyperparameters", "logits", "stop ids", "chat prompt"]),
        release(lose_a_scale, ["runs in mlx-lm"]),
    ],
)
def test_a_planted_fault_fails_the_gate(built, tmp_path, plant, checks):
    pc, source = built
    plant(folder := shutil.copytree(pc.result("mlx-int4"), tmp_path / "folder", copy_function=shutil.copyfile))
    files = {each["name"]: folder / each["name"] for each in pc.record("mlx-int4", "provenance.json")["subject"]}
    model = {"source": source, "targets": ["mlx-int4"], "options": SHORT_EVAL, "given": {"files": files}}
    pc.elsewhere(tmp_path.name).snakemake({"models": {"m": model}}, assessment_path("m")).refused(
        *(f"`{check}`" for check in checks)
    )


def test_compare_takes_mlx_lms_own_folder_beside_ours_which_is_as_large_and_no_worse(built, tmp_path):
    pc, source = built
    conversion = ["mlx-lm", source, tmp_path / "theirs", {"quantize": True}]
    oracles.ask("saved_by_mlx", oracles.QUANTIZERS, conversions=[conversion])
    words = ("--source", source, "--set", "eval.tokens=256", "--json", tmp_path / "figures.json")
    (pc := pc.elsewhere("compared")).build(tmp_path / "theirs", "mlx-int4", options=SHORT_EVAL).ok()
    assert pc.record("mlx-int4")["method"] == "kept"
    pc.weightsmith("compare", built[0].result("mlx-int4"), tmp_path / "theirs", *words).ok()
    ours, theirs = json.loads((tmp_path / "figures.json").read_text())["results"]
    assert (
        ours["size_bytes"] == pytest.approx(theirs["size_bytes"], rel=0.05)
        and ours["mean_kl"] < 1.1 * theirs["mean_kl"]
    )


@pytest.mark.parametrize("bits", [4, 8])
def test_plain_rounding_is_within_half_a_step_also_for_odd_groups(bits):
    rows = np.random.default_rng(0).normal(size=(6, 128)).astype(np.float32)
    rows[1], rows[2], rows[3], rows[4] = 0, 3, rows[3] + 50, rows[4] * 1e-20
    values = round_with_minimum(rows, 64, bits, BF16).values(Grid(64, "bfloat16", bits, offset="minimum"))
    errors, sizes = np.sqrt(np.mean((values - rows) ** 2, axis=1)), np.abs(rows).max(axis=1)
    assert (errors <= sizes / (2**bits - 1) + 1e-18).all()
