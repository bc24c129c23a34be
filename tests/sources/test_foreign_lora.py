"""Adapters on the architectures outside the families, whose checkpoints and modules have different names."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import gate, miniatures, oracles
from support.recent import MAKERS, save_recent
from support.steps import Normalized, mean_kl

IDS = list(range(3, 760, 7))
TEXT, VISION = "AutoModelForCausalLM", "AutoModelForImageTextToText"
CASES = [
    *((name, VISION if "vision_config" in make().config else TEXT) for name, make in MAKERS.items()),
    ("qwen3_5", TEXT),
]
# A vision model whose adapter was trained on its language model alone, and one that transformers renames.
IN_EVERY_RUN = [("qwen3_5", TEXT), ("nemotron_h", TEXT)]


def merged(root, cases):
    """Each case's folder, and the gate's verdict."""
    bases, folders = save_recent(root, *dict(cases)), [root / "-".join(case) for case in cases]
    adapters = [
        {"base": bases[name], "loader": loader, "folder": folder / "adapter"}
        for (name, loader), folder in zip(cases, folders, strict=True)
    ]
    oracles.ask("foreign_adapters", adapters=adapters, ids=IDS)
    checkpoints = [Normalized(folder / "adapter", folder, text_only=True) for folder in folders]
    oracles.ask("foreign_logits", folders=[*(each.folder for each in checkpoints), *bases.values()], ids=IDS)
    jobs = []
    for folder, checkpoint in zip(folders, checkpoints, strict=True):
        inputs = {role: folder / "in" / role for role in ("source", "base")}
        inputs |= {"checkpoint": checkpoint.folder}
        jobs.append(gate.lay_out(folder / "judge", "evaluate.source.judge", **inputs))
    return zip(cases, folders, map(gate.verdict, gate.run_in("reference", jobs)), strict=True)


@pytest.mark.containers
@pytest.mark.parametrize(
    "cases",
    [IN_EVERY_RUN, pytest.param([case for case in CASES if case not in IN_EVERY_RUN], marks=pytest.mark.release)],
    ids=["two", "others"],
)
def test_the_merged_model_is_the_one_that_peft_runs(tmp_path, cases):
    for case, folder, verdict in merged(tmp_path, cases):
        assert isinstance(verdict, dict), verdict
        assert ("merged weights", "passed") in [(check["name"], check["status"]) for check in verdict["checks"]]
        adapted, base = np.load(folder / "adapter.npy"), np.load(folder.with_name(case[0]) / "source.npy")
        # The sums are rounded to bfloat16.
        assert mean_kl(adapted, np.load(folder / "checkpoint.npy")) < mean_kl(adapted, base) / 20, case


@pytest.mark.parametrize(
    ("name", "shape", "phrase"),
    [
        ("model.layers.0.mlp.other.lora_{}.weight", (4, 4), "adapts model.layers.0.mlp.other, which the base does not"),
        ("model.embed_tokens.lora_embedding_{}", (4, 4), "changes the embedding or a tied head"),
        ("lm_head.weight", (1024, 256), "changes the embedding or a tied head"),
        ("model.norm.weight", (8,), "has another shape than the base's"),
    ],
)
def test_what_cannot_be_merged_by_name_is_refused(refused, tmp_path, name, shape, phrase):
    base = miniatures.llama32(model_type="granite", architectures=["GraniteForCausalLM"]).save(tmp_path / "base")
    (folder := tmp_path / "adapter").mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"r": 4, "base_model_name_or_path": str(base)}))
    tensors = {f"base_model.model.{name.format(factor)}": np.ones(shape, "f4") for factor in "AB"}
    save_file(tensors, folder / "adapter_model.safetensors")
    refused(folder, phrase)
