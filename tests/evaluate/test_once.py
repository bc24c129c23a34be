"""What the gate shows once, and what must still make it look again."""

import json

import numpy as np
import pytest

from support import gate, miniatures, tokenizers
from support.steps import Normalized
from weightsmith.evaluate.reference.expected import SHORT, read_expected
from weightsmith.evaluate.reference.spans import NEAR_TOKENS, stated_spans, tokens_to_show
from weightsmith.model.tensor_list import LIST_FILE

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("config", "tokens"),
    [
        ({"hidden_size": 640, "num_attention_heads": 96, "head_dim": 128, "num_experts": 256, "eos_token_id": 99}, 64),
        ({"sliding_window": 128}, 256),
        ({"sliding_window": 600}, 1024),
        ({"sliding_window": 4096, "max_position_embeddings": 32768}, 64),
        ({"compress_ratios": [4, 128], "use_cache": True}, 256),
        ({"rope_parameters": {"original_max_position_embeddings": 256}}, 512),
        ({"a_setting_of_a_later_model": 100}, 200),
    ],
)
def test_the_graph_is_checked_past_every_number_that_may_count_tokens(config, tokens):
    assert tokens_to_show(stated_spans(config), 1024) == tokens


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """Returns a source, the checkpoint that lists its tensors, and their reference."""
    root, model = tmp_path_factory.mktemp("once"), miniatures.llama32(note_of_a_trainer=3)
    checkpoint = Normalized(source := model.save(root / "source"), root, listed=True)
    return source, checkpoint, *gate.references([checkpoint])


def on_text(checkpoint, text, folder):
    (folder / "text").mkdir()
    (folder / "text/mine.txt").write_text(text)
    job = gate.lay_out(folder / "reference", "evaluate.reference", checkpoint=checkpoint.folder, text=folder / "text")
    return gate.output(*gate.run_in("reference", [job]))


@pytest.mark.containers
def test_the_short_reference_is_the_same_for_another_text(listed, tmp_path):
    _, checkpoint, usual = listed
    own = on_text(checkpoint, tokenizers.corpus()[0][:500], tmp_path)
    assert read_expected(own).windows[0].ids != read_expected(usual).windows[0].ids
    first, second = ({path.name: path.read_bytes() for path in (each / SHORT).iterdir()} for each in (usual, own))
    assert first == second
    assert [len(window.ids) for window in read_expected(own / SHORT).windows] == [NEAR_TOKENS]


@pytest.mark.containers
def test_an_overflow_on_the_users_text_alone_reaches_the_judges(listed, tmp_path):
    model, word = miniatures.llama32(tie_word_embeddings=False), "<|python_tag|>"
    model.weights["model.embed_tokens.weight"][listed[1].encode(word)[-1], 0] = np.array(2**17, miniatures.BF16)
    own = on_text(Normalized(model.save(tmp_path / "source"), tmp_path), f"It is dry. {word}" * 9, tmp_path)
    assert read_expected(own / SHORT).peak_activation >= 2**17
    assert read_expected(listed[2] / SHORT).peak_activation == 0


def logits_check(source, checkpoint, folder):
    job = gate.lay_out(folder, "evaluate.source.judge", source=source, checkpoint=checkpoint)
    if isinstance(verdict := gate.verdict(*gate.run_in("reference", [job])), str):
        return verdict
    return next(check["detail"] for check in verdict["checks"] if check["name"] == "logits")


@pytest.mark.containers
def test_a_source_whose_tensors_and_settings_are_the_checkpoints_is_not_run(listed, tmp_path):
    source, checkpoint, _ = listed
    assert "the same tensors and settings" in logits_check(source, checkpoint.folder, tmp_path / "judge")


@pytest.mark.containers
@pytest.mark.parametrize("setting", [{"hidden_act": "gelu"}, {"is_causal": False}])
def test_a_setting_that_the_checkpoint_has_lost_fails_by_the_logits(setting, listed, tmp_path):
    source, checkpoint, _ = listed
    (other := tmp_path / "source").mkdir()
    for path in source.iterdir():
        if path.name == "config.json":
            (other / path.name).write_text(json.dumps(json.loads(path.read_text()) | setting))
        else:
            (other / path.name).symlink_to(path)
    assert "`logits` failed" in logits_check(other, checkpoint.folder, tmp_path / "judge")


@pytest.mark.containers
def test_a_list_that_names_another_tensor_fails_by_the_logits(listed, tmp_path):
    checkpoint = Normalized(listed[0], tmp_path, listed=True)
    stated = json.loads((checkpoint.folder / LIST_FILE).read_text())
    places = stated["model.safetensors"]["places"]
    places[UP] = places[UP.replace("up_", "gate_")]
    (checkpoint.folder / LIST_FILE).write_text(json.dumps(stated))
    assert "`logits` failed" in logits_check(listed[0], checkpoint.folder, tmp_path / "j")


@pytest.mark.containers
@pytest.mark.parametrize("target", ["mlc-q4f16_1", "trtllm-int4"])
def test_a_rounded_artifacts_judge_needs_no_pytorch(target, listed, tmp_path):
    """It runs in the tests' own environment, which has none."""
    _, checkpoint, reference = listed
    inputs = {"artifact": checkpoint.convert(target), "checkpoint": checkpoint.folder, "reference": reference}
    verdict = gate.verdict(
        gate.run_here(gate.lay_out(tmp_path, f"evaluate.{target.partition('-')[0]}.judge", **inputs))
    )
    assert {"chat prompt", "rotary frequencies", "tensors"} <= {check["name"] for check in verdict["checks"]}


@pytest.mark.containers
def test_a_template_in_a_file_beside_the_copied_ones_is_still_rendered(listed):
    _, checkpoint, reference = listed
    (artifact := checkpoint.convert("trtllm-int4")).joinpath("chat_template.jinja").write_text("{{ bos_token }}Hello")
    assert "`chat prompt` failed" in gate.judge_all([("trtllm-int4", artifact, checkpoint, reference)])[0]
