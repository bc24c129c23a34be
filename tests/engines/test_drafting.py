"""The gate's check of a draft, on planted faults. test_bundle.py has real drafts."""

from types import SimpleNamespace

import pytest

from weightsmith.base.errors import UserError
from weightsmith.evaluate.formats.engine.judge import check_drafting
from weightsmith.evaluate.runtimes.engines.records import DraftTrial
from weightsmith.evaluate.runtimes.llamacpp.drafts import regret
from weightsmith.model.gguf.drafting import MTP, MTP_IF_THERE, NO_DRAFT, refuse_other_vocabulary, settled_draft
from weightsmith.records.drafting import Drafting
from weightsmith.records.verdict import CheckFailed, Verdict

LOG_PROBABILITIES = {7: -1.0, 8: -1.05, 9: -4.0}


def server_after(wanted_prompt):
    def ask(route, request):
        assert request["prompt"] == wanted_prompt
        listed = [{"id": id_, "logprob": value} for id_, value in LOG_PROBABILITIES.items()]
        return {"completion_probabilities": [{"top_logprobs": listed}]}

    return SimpleNamespace(ask=ask)


@pytest.mark.parametrize(("token", "passes"), [(7, True), (8, True), (9, False), (99, False)])
def test_only_a_near_tie_may_change_a_greedy_answer(token, passes):
    found = regret(server_after([1, 2, 3]), [1, 2], [3, token, 5], [3, 7, 5])
    verdict = Verdict("ran")
    verdict.attempt(check_drafting, DraftTrial(Drafting("model", 10, 6, 30, 20, "a CPU"), [0, found]), verdict)
    assert (not verdict.failures) == passes and "60% of 10 drafted tokens were accepted" in verdict.notes[0]


def test_a_server_that_has_dropped_its_draft_fails_but_n_grams_may_find_nothing():
    with pytest.raises(CheckFailed, match="drafted no token"):
        check_drafting(DraftTrial(Drafting("mtp", 0, 0, 20, 20, "a CPU"), [0]), Verdict("ran"))
    check_drafting(DraftTrial(Drafting("ngram", 0, 0, 20, 20, "a CPU"), [0]), verdict := Verdict("ran"))
    assert not verdict.failures


@pytest.mark.parametrize(("architecture", "tensor"), [("qwen35", "blk.4.attn_q.weight"), ("glm4", "blk.4.nextn.enorm")])
def test_mtp_needs_both_its_layers_and_a_graph_for_them(architecture, tensor):
    file = {"general.architecture": architecture}, [SimpleNamespace(name=tensor)]
    assert settled_draft(MTP_IF_THERE, *file) == NO_DRAFT
    with pytest.raises(UserError, match="no layers for multi-token prediction"):
        settled_draft(MTP, *file)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"tokens": list("abcdefgh") + ["pad"] * 129}, "137 tokens"),
        ({"tokens": list("abcdefhg")}, "its token 6"),
        ({"model": "llama"}, "another kind"),
        ({"add_bos_token": True}, "before or after"),
    ],
)
def test_each_difference_that_llamacpp_minds_in_a_vocabulary_is_refused(changes, phrase):
    def keys(**changes):
        usual = {"tokens": list("abcdefgh"), "model": "gpt2", "bos_token_id": 1}
        return {f"tokenizer.ggml.{key}": value for key, value in (usual | changes).items()}

    refuse_other_vocabulary(keys(), keys(tokens=list("ABCDEfgh") + ["pad"] * 128, bos_token_id=2))
    with pytest.raises(UserError, match=phrase):
        refuse_other_vocabulary(keys(), keys(**changes))
