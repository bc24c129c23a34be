"""On what Edge-LLM's real exporter writes."""

import json
import shutil

import numpy as np
import onnx
import pytest

from support import gate, miniatures, tokenizers
from support.workspace import NO_EVAL
from weightsmith.engines.builders import ENGINE_TARGETS
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.plan.handoff import read_handoffs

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


def in_data(part, change):
    def plant(folder):
        graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
        (proto,) = (each for each in graph.initializer if each.name.endswith(f"1.mlp.down_proj.{part}"))
        offset = next(int(entry.value) for entry in proto.external_data if entry.key == "offset")
        dtype = np.uint8 if part == "qweight" else np.float16
        values = np.memmap(folder / "model.onnx.data", dtype, "r+", offset, tuple(proto.dims))
        values[:] = change(np.array(values)).reshape(values.shape)
        values.flush()

    return plant


def state_groups_of_64(folder):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    sizes = [each for node in model.graph.node for each in node.attribute if each.name == "group_size"]
    assert {each.i for each in sizes} == {128}
    sizes[0].i = 64
    (folder / "model.onnx").write_bytes(model.SerializeToString())


INT4_FAULTS = (
    in_data("qweight", lambda data: (data << 4) | (data >> 4)),
    in_data("qweight", lambda data: ((data + 1) & 15) | ((data + 16) & 240)),
    in_data("scales", np.transpose),
)


def test_a_4_bit_export_holds_our_codes_and_planted_faults_are_named(workspace, normalize, tmp_path):
    """The keys and values have 64 outputs, which the kernel's tiles pad."""
    checkpoint = normalize(miniatures.qwen(2, intermediate_size=384, num_key_value_heads=1))
    (text := tmp_path / "text.txt").write_text("\n".join(tokenizers.corpus()))
    quantize = {"method": "gptq", "text": text, "tokens": 1280}
    options = NO_EVAL | {"engine": {"device": "thor-128gb-jp7.1"}, "quantize": quantize}
    workspace.build(checkpoint.folder, "engine-int4", options=options, flags=["--profile", WORKFLOW / "jetson"]).ok()
    handoff = read_handoffs(workspace.folder / "handoff")["m"]
    assert handoff.builder(ENGINE_TARGETS["engine-int4"]).name == "edgellm"
    (codes := tmp_path / "codes").mkdir()
    manifest = json.loads(
        (workspace.folder / ".snakemake/weightsmith/models/m/edgellm-int4/quantized.json").read_text()
    )
    for name, digest in manifest["files"].items():
        (codes / name).symlink_to(workspace.cache / "store/blobs" / digest[:2] / digest)
    (reference,), cases = gate.references([checkpoint]), []
    for number, plant in enumerate((None, state_groups_of_64, *INT4_FAULTS)):
        export = workspace.folder / "handoff/m/edgellm-int4/artifact"
        copy = shutil.copytree(export, tmp_path / f"export-{number}", copy_function=shutil.copyfile)
        if plant:
            plant(copy)
        cases.append(("edgellm-int4", copy, checkpoint, reference, codes))
    right, regrouped, *faulty = gate.judge_all(cases)
    assert "has groups of 64, and Edge-LLM's kernels read groups of 128" in regrouped
    assert isinstance(right, dict), right
    assert "14 matrices hold exactly" in next(check["detail"] for check in right["checks"] if check["name"] == "codes")
    assert right["quality"]["mean_kl"] > 1e-3
    assert all("`codes` failed" in verdict and "1.mlp.down_proj" in verdict for verdict in faulty), faulty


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
