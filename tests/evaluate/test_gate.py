import json

import numpy as np
import pytest

from support import gate, ggufs, miniatures, tokenizers
from support.steps import Normalized
from support.workspace import NO_EVAL, SHORT_EVAL, sha256

pytestmark = pytest.mark.containers


def test_a_budget_fails_the_job_and_another_text_or_type_repeats_only_its_own_steps(workspace, llama, tmp_path):
    chat = [{"role": "user", "content": "Is it raining? " * 9}]
    (tmp_path / "mine.jsonl").write_text(f"{json.dumps({'text': 'It is dry. ' * 9})}\n{json.dumps({'messages': chat})}")
    text = {"text": tmp_path / "mine.jsonl"}
    workspace.build(llama, "gguf-q4_0", options={"eval": text | {"max_kl": 1e-5}}, flags=["-k"]).refused(
        "`max_kl` failed"
    )
    assert not workspace.result("gguf-q4_0").exists()
    run = workspace.build(llama, "gguf-q4_0", options={"eval": text | {"max_kl": 1.0}}).ok()
    assert run.ran == [], "a budget is in no key"
    record = workspace.record("gguf-q4_0")
    assert 50 < record["quality"]["tokens"] < 200
    assert record["checks"][-1]["name"] == "max_kl"
    assert record["speed"]["hardware"] and record["answers"]

    run = workspace.build(llama, "gguf-q4_0", "gguf-q8_0", options=SHORT_EVAL).ok()
    further = [f"gguf-q8_0 {step}" for step in ("convert", "judge", "measure", "samples", "speed")]
    assert run.ran == ["gguf-q4_0 measure", *further, "reference", "short-reference"]
    assert (workspace.record("gguf-q4_0")["speed"], workspace.record("gguf-q4_0")["answers"]) == (
        record["speed"],
        record["answers"],
    )


def test_an_importance_matrix_is_one_cached_step_for_all_types(warm, llama, tmp_path):
    # A text that no other test has put into the common store.
    (tmp_path / "calibration.txt").write_text(" ".join([*tokenizers.corpus(), "One step for all types."]))
    options = SHORT_EVAL | {"gguf": {"imatrix": tmp_path / "calibration.txt"}}
    assert "imatrix" in warm.build(llama, "gguf-iq2_xs", options=options).ok().ran
    assert "imatrix" not in warm.build(llama, "gguf-q4_k_m", options=options | NO_EVAL).ok().ran
    weighted = ggufs.tensor_digests(warm.gguf("q4_k_m"))
    warm.build(llama, "gguf-q4_k_m").ok()
    assert ggufs.tensor_digests(warm.gguf("q4_k_m")) != weighted

    text = (tmp_path / "calibration.txt").read_text().removesuffix("\n\n")
    (tmp_path / "rows.JSON").write_text(json.dumps([{"text": text}]))
    models = {
        name: {"source": llama, "targets": ["gguf-q4_k_m"], "options": NO_EVAL | {"gguf": {"imatrix": tmp_path / name}}}
        for name in ("calibration.txt", "rows.JSON")
    }
    warm.snakemake({"models": models}).ok()
    assert len({sha256(warm.gguf("q4_k_m", name)) for name in models}) == 1


def judged(model, folder, *kinds):
    checkpoint = Normalized(model.save(folder / "source"), folder)
    (reference,) = gate.references([checkpoint], tokens=64)
    for kind in kinds:
        (folder / kind).mkdir()
        checkpoint.gguf(kind).rename(folder / kind / "model.gguf")
    return gate.judge_all([(f"gguf-{kind}", folder / kind, checkpoint, reference) for kind in kinds])


def test_what_llama_cpp_cannot_do_is_a_listed_warning(tmp_path):
    model = miniatures.llama32(
        tie_word_embeddings=False, attention_bias=True, biases=("q_proj", "k_proj", "v_proj", "o_proj")
    )
    model.files["tokenizer.json"]["normalizer"] = {"type": "NFC"}
    model.config["eos_token_id"] += range(800, 806)
    (verdict,) = judged(model, tmp_path, "f16")
    first, second = (check["detail"] for check in verdict["checks"] if check["status"] == "warning")
    assert "does not normalise to NFC" in first
    assert "will not stop at 805" in second


def test_activations_that_overflow_float16_fail_f16_and_pass_bf16(tmp_path):
    model = miniatures.llama32()
    for name in ("gate_proj", "up_proj"):
        model.weights[f"model.layers.0.mlp.{name}.weight"] *= np.array(512, miniatures.BF16)
    narrow, wide = judged(model, tmp_path, "f16", "bf16")
    assert "`float16 range` failed" in narrow
    assert "gguf-bf16" in narrow
    assert isinstance(wide, dict), wide
