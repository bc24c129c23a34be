"""What a result says of its own quality and contents."""

import gguf
import pytest

from support import miniatures, oracles
from weightsmith.model.gguf.tensor_types import TYPE_LAYOUTS
from weightsmith.records.loss import grade_loss, severe_loss_warning
from weightsmith.targets.gguf.contents import contents
from weightsmith.targets.gguf.kinds import BITS, main_type


@pytest.mark.parametrize(
    ("kl", "grade"), [(0.0015, "negligible"), (0.057, "small"), (0.41, "noticeable"), (10, "severe")]
)
def test_the_grades_of_smollm2s_artifacts(kl, grade):
    assert (grade_loss({"mean_kl": kl}), grade_loss({"size_bytes": 1})) == (grade, None)


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_calibration_is_advised_only_where_it_has_not_been_done(is_calibrated):
    warning = severe_loss_warning("gguf-q4_0", {"mean_kl": 0.6}, is_calibrated=is_calibrated)
    assert ("--calibrate" in warning) != is_calibrated


def test_the_hosts_table_of_types_is_that_of_the_gguf_package():
    theirs = {kind.value: (kind.name, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    assert {number: (each.name, each.block_values, each.block_bytes) for number, each in TYPE_LAYOUTS.items()} == theirs
    assert set(map(main_type, BITS)) <= {each.name for each in TYPE_LAYOUTS.values()}


@pytest.mark.containers
def test_a_files_real_types_are_given_and_a_fallback_is_a_warning_without_the_gate(warm, normalize, tmp_path):
    run = warm.build(
        miniatures.llama32(hidden_size=192, head_dim=64, intermediate_size=320).save(tmp_path / "odd"), "gguf-q2_k"
    )
    record, tensors = warm.record("gguf-q2_k"), gguf.GGUFReader(warm.gguf("q2_k")).tensors
    weights = sum(int(tensor.n_elements) for tensor in tensors)
    assert record["quality"]["bits_per_weight"] == pytest.approx(8 * sum(t.n_bytes for t in tensors) / weights)
    assert record["tensor_types"].keys() == {tensor.tensor_type.name for tensor in tensors}
    assert (record["loss"], "Q2_K" in record["tensor_types"]) == (None, False)
    (warning,) = record["warnings"]
    assert "fell back to other types" in warning and warning in run.ok().output
    assert "% Q4_0" in (warm.result("gguf-q2_k") / "README.md").read_text()

    for kind, falls_back in (("q2_k", False), ("iq3_m", False), ("mxfp4_moe", True)):
        oracles.llama_cpp("llama-quantize", normalize(miniatures.llama32()).gguf("bf16"), tmp_path / kind, kind)
        assert bool(contents({"model.gguf": tmp_path / kind}, kind).warnings) == falls_back


@pytest.mark.containers
def test_a_ruined_model_passes_loudly_and_is_outdated_once_it_fails_a_budget(warm, llama):
    def shown():
        return [(warm.folder / "results" / name).read_text() for name in ("report.html", "report.csv")]

    options, folder = {"eval": {"tokens": 256}}, warm.result("gguf-tq1_0")
    run, publish = warm.build(llama, "gguf-tq1_0", options=options).ok(), ("publish", folder, "hf://a/b", "--dry-run")
    record = warm.record("gguf-tq1_0")
    assert (record["passed"], record["loss"]) == (True, "severe")
    for text in (run.output, *shown(), warm.weightsmith(*publish).ok().output, (folder / "README.md").read_text()):
        assert "SEVERE LOSS" in text and "with more bits" in text

    warm.build(llama, "gguf-tq1_0", options={"eval": {"tokens": 256, "max_kl": 0.1}}).refused("marked as outdated")
    assert all("to rebuild this result" in text and "`max_kl` failed" in text for text in shown())
    assert "m,gguf-tq1_0,,ran" in shown()[1]
    warm.weightsmith(*publish).refused("is outdated", "`max_kl` failed")
    assert "`max_kl` failed" in warm.weightsmith("verify", folder).ok().output

    assert warm.build(llama, "gguf-tq1_0", options=options).ok().ran == []
    assert "m,gguf-tq1_0,True,ran" in shown()[1]
    warm.weightsmith(*publish).ok()


@pytest.mark.containers
def test_a_file_from_a_quantised_source_is_not_called_negligible(warm, normalize, tmp_path):
    (folder := tmp_path / "theirs").mkdir()
    oracles.llama_cpp("llama-quantize", normalize(miniatures.llama32()).gguf("bf16"), folder / "theirs.gguf", "q4_k_m")
    run = warm.build(folder / "theirs.gguf", "gguf-q8_0", options={"eval": {"tokens": 256}}).ok()
    record = warm.record("gguf-q8_0")
    assert record["loss"] == "unknown" and record["quality"]["mean_kl"] < 0.01
    shown = [run.output, (warm.folder / "results/report.html").read_text()]
    shown += [(warm.result("gguf-q8_0") / "README.md").read_text()]
    shown += [
        warm.weightsmith(*command).ok().output
        for command in (("publish", "results/m", "hf://a/b", "-n"), ("verify", warm.result("gguf-q8_0")))
    ]
    for text in shown:
        assert "quantised already" in text and "negligible" not in text and "at most small" not in text
