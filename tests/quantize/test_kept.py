"""Sources that were once quantised, through each writer and its gate."""

from functools import partial

import gguf
import numpy as np
import pytest

from support import gate, miniatures
from support.foreign import save_foreign
from support.miniatures import BF16
from support.packing import plan_for
from support.rounded import as_mlx, is_layer_matrix, round_folder, rounded_model, symmetric, with_zero_points
from support.steps import Normalized
from support.workspace import SHORT_EVAL
from weightsmith.evaluate.checks.tensors import Stored, check_tensors, searched_4_bits
from weightsmith.evaluate.formats.onnx.reader import GraphFile
from weightsmith.model.gguf.grids import ALL_GRIDS
from weightsmith.model.tensors import array_tensor
from weightsmith.records.verdict import Verdict
from weightsmith.targets.gguf.file_types import read_types

containers = pytest.mark.containers
ONNX_FLOAT32 = {"kind": "fp32", "provider": "cpu", "for_the_gate": True, "text_only": False}


def every_matrix(name, values):
    return values.ndim > 1


def trained_for_4_bits(weights):
    return symmetric(weights, 32, scale_type=np.float32).astype(BF16)


def gguf_of(checkpoint, kind):
    folder = checkpoint.folder.with_name(f"gguf-{kind}")
    if kind == "q8_0":
        folder.mkdir()
        checkpoint.gguf(kind).rename(folder / "model.gguf")
        return folder
    lossless = checkpoint.folder.with_name("lossless")
    if not lossless.exists():
        lossless.mkdir()
        checkpoint.gguf("lossless").rename(lossless / "model.gguf")
    job = gate.lay_out(folder, "targets.gguf.quantize", {"kind": kind}, artifact=lossless)
    return gate.output(*gate.run_in("llamacpp", [job]))


def judged(checkpoint, *targets):
    (reference,) = gate.references([checkpoint])
    artifacts = [gguf_of(checkpoint, t[5:]) if t.startswith("gguf") else checkpoint.convert(t) for t in targets]
    verdicts = gate.judge_all((t, a, checkpoint, reference) for t, a in zip(targets, artifacts, strict=True))
    assert all(isinstance(verdict, dict) for verdict in verdicts), verdicts
    return dict(zip(targets, verdicts, strict=True))


def layer_error(verdict):
    return max(error for layer, error in verdict["layer_errors"].items() if layer.isdigit())


def kept_check(verdict):
    return [check["status"] for check in verdict["checks"] if check["name"] == "kept codes"]


def types_in(path):
    return {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) > 1}


@containers
@pytest.mark.parametrize(
    "targets",
    [
        ["gguf-q4_0", "trtllm-int4"],
        pytest.param(["onnx-int4", "onnx-portable-int4", "vllm-int4", "mlc-q4f16_1"], marks=pytest.mark.release),
    ],
)
def test_our_own_vllm_folder_goes_to_the_other_4_bit_targets_with_no_loss_in_its_layers(normalize, targets):
    source = normalize(normalize(miniatures.llama32(tie_word_embeddings=False)).convert("vllm-int4"))
    for target, verdict in judged(source, *targets).items():
        assert layer_error(verdict) == 0 and kept_check(verdict) == ["passed"], target
        assert "are kept in 14 of" in verdict["notes"][0] and verdict["kept_share"] > 0.5, target
        # What is left comes from 8-bit activations, embeddings and heads. MLC has only 4 bits for those.
        assert verdict["quality"]["mean_kl"] < 0.005 or target.startswith("mlc"), target


@containers
@pytest.mark.release
@pytest.mark.parametrize(
    ("rounding", "most_error", "targets"),
    [
        (trained_for_4_bits, 0.003, ["gguf-q4_0", "gguf-q5_0", "gguf-q8_0", "onnx-int4", "mlc-q4f32_1"]),
        (with_zero_points, 0.001, ["gguf-q4_1", "gguf-q5_1", "onnx-int4", "onnx-int8"]),
        (as_mlx, 0.01, ["gguf-q4_1", "onnx-int4"]),
        (partial(symmetric, group=0), 0, ["gguf-q4_k_m", "gguf-q6_k", "onnx-portable-int8"]),
    ],
)
def test_every_matrix_keeps_its_codes_the_embedding_too(normalize, rounding, most_error, targets):
    checkpoint = normalize(rounded_model(miniatures.llama32(), rounding, every_matrix))
    for target, verdict in judged(checkpoint, *targets).items():
        assert verdict["kept_share"] == 1 and layer_error(verdict) <= most_error, target


@containers
def test_a_head_that_lies_on_the_main_type_is_planned_in_it(normalize):
    trained = rounded_model(miniatures.llama32(), trained_for_4_bits, every_matrix)
    assert set(read_types(plan_for(normalize(trained), "q4_0")[1]).tensors.values()) == {"Q4_0", "F32"}


@containers
@pytest.mark.release
def test_a_k_quant_comes_back_with_the_same_values(normalize):
    first = gguf_of(normalize(miniatures.llama32()), "q4_k_m") / "model.gguf"
    second = gguf_of(normalize(first), "q4_k_m") / "model.gguf"
    before, after = (
        {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}
        for path in (first, second)
    )
    assert types_in(first) == types_in(second) == {"Q4_K", "Q6_K"}
    assert all(np.array_equal(before[name], after[name]) for name in before)


@containers
@pytest.mark.release
def test_one_matrix_of_a_stack_keeps_its_codes_where_the_others_have_none(normalize):
    some = rounded_model(miniatures.llama32(), symmetric, lambda name, values: "k_proj" in name or "up_proj" in name)
    for target, verdict in judged(normalize(some), "onnx-int4", "trtllm-int4", "mlc-q4f16_1").items():
        assert kept_check(verdict) == ["passed"] and "are kept in 4 of" in verdict["notes"][0], target


@containers
@pytest.mark.release
@pytest.mark.parametrize("name", ["granite", "qwen3_moe"])
def test_upstreams_converters_keep_the_codes_too(tmp_path, name):
    source = round_folder(save_foreign(tmp_path, name)[name], partial(symmetric, group=64), is_layer_matrix)
    checkpoint = Normalized(source, tmp_path)
    (reference,), given = gate.references([checkpoint]), {"checkpoint": checkpoint.folder}

    def run(image, step, params, label, **inputs):
        return gate.output(*gate.run_in(image, [gate.lay_out(tmp_path / label, step, params, **inputs)]))

    q8_0 = run("upstream", "targets.gguf.upstream", {"kind": "q8_0", "text_only": False}, "q8_0", **given)
    verdicts = gate.judge_all([("gguf-q8_0", q8_0, checkpoint, reference)])
    if name == "granite":
        exact = run("upstream", "targets.onnx.upstream", ONNX_FLOAT32, "exact", **given)
        observe = partial(run, "onnx", "evaluate.onnx.observe_upstream", None, reference=reference)
        known = given | {"reference": reference, "exact": exact, "exact_observed": observe("exact.run", artifact=exact)}
        for kind in ("int4", "int8"):
            params = {"kind": kind, "provider": "cpu", "text_only": False}
            folder = run("upstream", "targets.onnx.upstream", params, kind, **given)
            inputs = known | {"artifact": folder, "observed": observe(f"{kind}.run", artifact=folder)}
            job = gate.lay_out(tmp_path / f"{kind}.judge", "evaluate.onnx.judge_upstream", **inputs)
            verdicts.append(gate.verdict(*gate.run_in("reference", [job])))
    for verdict in verdicts:
        assert isinstance(verdict, dict), verdict
        assert kept_check(verdict) == ["passed"] and layer_error(verdict) == 0


@containers
@pytest.mark.release
def test_edge_llms_exporter_is_given_the_codes(normalize, tmp_path):
    checkpoint = normalize(rounded_model(miniatures.llama32(), symmetric))
    (reference,), params = gate.references([checkpoint]), {"kind": "int4", "text_only": False}
    job = gate.lay_out(tmp_path / "export", "engines.edgellm_export", params, checkpoint=checkpoint.folder)
    (verdict,) = gate.judge_all([("edgellm-int4", gate.output(*gate.run_in("edgellm", [job])), checkpoint, reference)])
    assert kept_check(verdict) == ["passed"] and layer_error(verdict) == 0, verdict


@pytest.mark.parametrize("target", ["onnx-int4", "onnx-portable-int4"])
def test_an_onnx_graph_has_the_sources_values_in_4_bits_also_where_it_would_keep_8(normalize, target):
    checkpoint = normalize(rounded_model(miniatures.llama32(num_hidden_layers=1), symmetric))
    source = checkpoint.weights
    stored = GraphFile(checkpoint.convert(target) / "model.onnx").tensors({n: v.shape for n, v in source.items()})
    for name in (name for name, values in source.items() if is_layer_matrix(name, values)):
        assert stored[name].grid.bits == 4 and np.array_equal(stored[name].tensor.whole(), source[name]), name


def test_a_q8_0_file_has_the_values_of_8_bit_rows(normalize):
    checkpoint = normalize(rounded_model(miniatures.llama32(num_hidden_layers=1), partial(symmetric, group=0, bits=8)))
    (stored,) = (t for t in gguf.GGUFReader(checkpoint.gguf("q8_0")).tensors if t.name == "blk.0.ffn_up.weight")
    wanted = checkpoint.weights["model.layers.0.mlp.up_proj.weight"]
    assert np.array_equal(gguf.dequantize(stored.data, stored.tensor_type), wanted)


def verdict_on(source, stored):
    verdict, entry = Verdict("ran"), Stored("w", array_tensor(stored, "w"), searched_4_bits(32), ALL_GRIDS["Q4_0"])
    check_tensors({"w": array_tensor(source, "w")}, {"w": entry}, verdict)
    return verdict


def through_q4_0(weights):
    return gguf.dequantize(gguf.quantize(weights, gguf.GGMLQuantizationType.Q4_0), gguf.GGMLQuantizationType.Q4_0)


FLOATS = np.random.default_rng(0).standard_normal((16, 256), np.float32)


def test_the_gate_tells_of_one_code_that_was_not_kept():
    source = symmetric(FLOATS)
    assert verdict_on(source, source).kept_share == 1
    changed = source.copy()
    changed[3, 5] += np.diff(np.unique(source[3, :128])).min()
    verdict = verdict_on(source, changed)
    assert verdict.kept_share == 0 and not verdict.notes
    assert (verdict.checks[-1].status, "rounded a second time" in verdict.checks[-1].detail) == ("warning", True)


def test_the_gate_names_the_targets_that_would_keep_codes_which_do_not_fit():
    source = with_zero_points(FLOATS)
    (note,) = verdict_on(source, through_q4_0(source)).notes
    assert note.endswith("would keep their codes: onnx-int4, mlx-int4, gguf-q4_1, gguf-q5_0, gguf-q5_1, gguf-q8_0.")


def test_the_gate_says_nothing_of_codes_for_a_model_that_was_never_quantised():
    verdict = verdict_on(FLOATS, through_q4_0(FLOATS))
    assert not verdict.notes and [check.name for check in verdict.checks] == ["tensors"]


@containers
@pytest.mark.release
def test_a_result_says_that_it_has_kept_the_codes_or_which_targets_would(warm, tmp_path):
    source = rounded_model(miniatures.llama32(), with_zero_points).save(tmp_path / "source")
    warm.build(source, "gguf-q4_0", "gguf-q4_1", options=SHORT_EVAL).ok()
    rounded_again, kept = (warm.record(target) for target in ("gguf-q4_0", "gguf-q4_1"))
    assert (rounded_again["method"], kept["method"], kept["calibrated"]) == ("rtn", "kept", False)
    assert any("would keep their codes: onnx-int4, gguf-q4_1" in note for note in rounded_again["notes"])
    assert any("codes are kept in 14 of 15" in note for note in kept["notes"])
    assert kept["quality"]["mean_kl"] < rounded_again["quality"]["mean_kl"] / 10
