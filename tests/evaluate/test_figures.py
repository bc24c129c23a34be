import json
from functools import partial

import numpy as np
import pytest
import tokenizers as library

from support import tokenizers
from support.steps import mean_kl
from weightsmith.evaluate.metrics.logits import UNSCORED, Comparison
from weightsmith.evaluate.reference.probes import probe_chats
from weightsmith.evaluate.reference.windows import cut_into_windows, labelled_tokens
from weightsmith.records.verdict import KIND_PREFIX

ANSWERS = ("The tide is out until noon, so the ferry waits at the pier. " * 2, "No, it is not. " * 5)
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": ANSWERS[1]},
    {"role": "assistant", "content": ANSWERS[0]},
    {"role": "user", "content": "Is it late?"},
    {"role": "assistant", "content": ANSWERS[1]},
]


def chatml(messages):
    return "".join(f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in messages)


def test_of_a_chat_only_the_assistants_turns_and_their_ends_are_predicted(tmp_path):
    tokenizer = library.Tokenizer.from_str(json.dumps(tokenizers.qwen()))
    (path := tmp_path / "text.jsonl").write_text(json.dumps([{"messages": CHAT}, {"text": "x = 1", "kind": "code"}]))
    labelled = partial(labelled_tokens, path, tokenizer, chatml, 4096)
    settings = {"context": 4096, "sliding_window": None, "short_context": None}
    (window,) = cut_into_windows(*labelled(answers_only=True), tokenizer, settings)

    def predicted(kind):
        ids = [id_ for id_, own in zip(window.ids[1:], window.kinds, strict=False) if own == kind]
        return tokenizer.decode(ids, skip_special_tokens=False)

    assert predicted("chat") == "".join(f"{answer}<|im_end|>" for answer in ANSWERS)
    assert predicted("code").strip() == "x = 1"
    assert UNSCORED not in labelled(answers_only=False)[1]


def test_the_kls_error_tail_and_kinds():
    def figures(seed):
        random = np.random.default_rng(seed)
        wanted = random.standard_normal((1200, 50))
        spread = np.repeat([0.1, 0.5, 5.0], 400)[:, None]
        found, comparison = wanted + spread * random.standard_normal(wanted.shape), Comparison()
        order = random.permutation(1200)
        comparison.add(wanted[order], found[order], [0] * 1200, np.repeat(["a", "b", UNSCORED], 400)[order].tolist())
        return comparison.figures(), wanted, found

    first, wanted, found = figures(0)
    assert first["tokens"] == 800 and first["mean_kl"] == pytest.approx(mean_kl(wanted[:800], found[:800]))
    assert first[f"{KIND_PREFIX}a"] == pytest.approx(mean_kl(wanted[:400], found[:400]))
    each = np.array([mean_kl(wanted[n : n + 1], found[n : n + 1]) for n in range(800)])
    assert (each > first["kl_p99"]).sum() == 8
    assert first["kl_standard_error"] == pytest.approx(each.std() / 800**0.5, rel=0.35)


def test_tools_and_thoughts_are_probed_where_the_template_knows_them():
    plain, knowing = (probe_chats(template) for template in (tokenizers.CHATML_TEMPLATE, "{{ tools }} <think>"))
    assert not any("tools" in probe for probe in plain)
    assert "tools" in knowing[-2] and "reasoning_content" in knowing[-1]["messages"][1]


@pytest.mark.parametrize("noise", [1e-5, 1e-3, 0.02, 0.3, 5])
def test_the_kl_of_float32_logits_is_right_at_every_size(noise):
    random, comparison = np.random.default_rng(0), Comparison()
    wanted = 4 * random.standard_normal((32, 32000), np.float32) + 20
    found = wanted + np.float32(noise) * random.standard_normal(wanted.shape, np.float32)
    comparison.add(wanted, found)
    assert comparison.mean_kl == pytest.approx(mean_kl(wanted, found), rel=1e-3, abs=0)
