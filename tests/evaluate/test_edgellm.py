"""On what Edge-LLM's real exporter writes."""

import json
import shutil

import onnx
import pytest

from support import gate, miniatures
from support.workspace import NO_EVAL
from weightsmith.host.locations import WORKFLOW

pytestmark = [pytest.mark.containers, pytest.mark.extended]


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def swap_gate_and_up(folder):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    first, second = [node for node in model.graph.node if node.op_type == "MatMul"][2:4]
    first.input[1], second.input[1] = second.input[1], first.input[1]
    (folder / "model.onnx").write_bytes(model.SerializeToString())


FAULTS = {
    "rotary frequencies": lambda folder: edit_config(folder, rope_scaling=miniatures.LLAMA32_ROPE | {"factor": 8.0}),
    "hyperparameters": lambda folder: edit_config(folder, rms_norm_eps=1e-6),
    "stop ids": lambda folder: edit_config(folder, eos_token_id=769),
    "tensors": swap_gate_and_up,
}


def test_exports_of_each_family_pass_and_planted_faults_are_named(workspace, normalize, tmp_path):
    models = {"llama": miniatures.llama32(), "qwen2": miniatures.qwen(2), "qwen3": miniatures.qwen(3)}
    checkpoints = {name: normalize(model) for name, model in models.items()}
    settings = {"targets": ["engine-edgellm-fp16"], "options": NO_EVAL | {"engine": {"device": "thor-128gb-jp7.1"}}}
    config = {"models": {name: {"source": each.folder, **settings} for name, each in checkpoints.items()}}
    workspace.snakemake(config, "--profile", WORKFLOW / "jetson").ok()
    references = dict(zip(models, gate.references(checkpoints.values()), strict=True))
    cases = []
    for number, (name, plant) in enumerate([*dict.fromkeys(models).items(), *(("llama", f) for f in FAULTS.values())]):
        export = workspace.folder / "handoff" / name / "edgellm-fp16/artifact"
        copy = shutil.copytree(export, tmp_path / f"export-{number}", copy_function=shutil.copyfile)
        if plant:
            plant(copy)
        cases.append(("edgellm-fp16", copy, checkpoints[name], references[name]))
    verdicts = gate.judge_all(cases)
    for name, verdict in zip(models, verdicts, strict=False):
        assert isinstance(verdict, dict), verdict
        warnings = [check["detail"] for check in verdict["checks"] if check["status"] == "warning"]
        assert all("vectors have no name" in warning and name != "llama" for warning in warnings), warnings
    for check, verdict in zip(FAULTS, verdicts[len(models) :], strict=True):
        assert f"check `{check}` failed" in verdict
