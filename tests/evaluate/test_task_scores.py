"""Which answers count as right, and what the scores then say."""

import json
from random import Random

import pytest
import tokenizers as library

from support import gate, tokenizers
from weightsmith.base.errors import UserError
from weightsmith.evaluate.checks.budgets import check_budgets
from weightsmith.evaluate.exams.exam import Exam, Replies
from weightsmith.evaluate.exams.tasks.matching import is_right
from weightsmith.evaluate.exams.tasks.rows import read_tasks
from weightsmith.evaluate.exams.tasks.thoughts import MARKS, final_answer
from weightsmith.evaluate.reference.answers import Question
from weightsmith.records.codec import from_json
from weightsmith.records.verdict import Verdict

CALL = {"name": "weather", "arguments": {"city": "Oslo", "days": 2}}
TOOL_ROW = {"expected": CALL, "tools": [{"type": "function"}]}
ARGUMENTS = json.dumps(CALL["arguments"])


def judged(row, reply):
    (task,) = read_tasks(iter([("here", {"prompt": "Well?", **row})]))
    answer = final_answer(reply)
    return answer is not None and is_right(answer, task.match, task.expected, task.prompt)


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        ({"expected": "New Delhi"}, "It is new\ndelhi.", "Delhi"),
        ({"expected": "Paris"}, "<think>Lyon?</think> Paris", "<think>Paris?</think> Lyon"),
        ({"expected": "Paris"}, "Paris?</think>Paris", "<think>Paris, or"),
        ({"expected": ["Bern", "Berne"]}, "Bern", "Basel"),
        ({"expected": 0}, "It is 0.", "It is none."),
        ({"expected": "42", "match": "exact"}, " 42\n", "42."),
        ({"expected": r"^\d{4}-\d\d$", "match": "pattern"}, "2026-12", "In 2026-12"),
        ({"expected": {"a": [1, True]}}, 'Here:\n```json\n{"a": [1.0, true]}\n```', '{"a": [1, 1]}'),
        ({"expected": "[1, 2]", "match": "json"}, "[1,2]", '{"a": [1, 2]}'),
        (TOOL_ROW, f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>", json.dumps(CALL | {"name": "time"})),
        (TOOL_ROW, f'{{"name": "weather", "parameters": {ARGUMENTS}}}', '{"name": "weather", "parameters": {}}'),
        (TOOL_ROW, json.dumps([{"function": CALL | {"arguments": ARGUMENTS}}]), f"The weather is {ARGUMENTS}"),
        (TOOL_ROW, f"[TOOL_CALLS]weather[ARGS]{ARGUMENTS}", f"[TOOL_CALLS]weather_now[ARGS]{ARGUMENTS}"),
        (TOOL_ROW, f"commentary to=functions.weather <|constrain|>json<|message|>{ARGUMENTS}", "to=functions.weather"),
        (TOOL_ROW, "[weather(city='Oslo', days=2)]", "[old_weather(city='Oslo', days=2)]"),
        (
            TOOL_ROW,
            "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>",
            "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>",
        ),
        ({"expected": "safe"}, "It is **safe**.", "It is unsafe."),
        ({"expected": "toxic"}, "Toxic!", "It is non-toxic."),
        ({"expected": "can"}, "It can.", "It can't."),
        ({"expected": "C++"}, "In C++, yes.", "In ObjC++."),
        ({"expected": "巴黎"}, "首都是巴黎。", "首都是里昂。"),
        ({"expected": "Paris"}, "首都是Paris。", "A Parisian."),
        ({"expected": "no"}, "No. Yes would be wrong.", "Yes, no doubt."),
        ({"expected": True}, "True.", "False, not true."),
        *(
            ({"expected": 4}, "It is 4.", wrong)
            for wrong in ("42", "14", "4.5", "0.4", ".4", "-4", "4,000", "1/4", "x4")
        ),
        *(({"expected": "4"}, right, "4:30") for right in ("$4", "4%", "2+2=4", "4.0", "4, I think", "共4个", "- 4")),
        ({"expected": -3}, "It is −3 °C.", "5-3"),
        ({"expected": 1200}, "1,200 metres", "11,200"),
        ({"expected": "2.50"}, "2.5", "2.55"),
        *(
            ({"expected": "B"}, right, "A")
            for right in (
                *("B", "b", "B.", "(B)", "**B**: rain", "B: rain.", "B is wet.", "The answer is B, since A is dry."),
                *("Answer: (B) rain", "A is dry, so the answer is B.", "I would pick B.", "\\boxed{B}", "答案是B。"),
                "The correct answer is:\n\nB. rain",
            )
        ),
        *(
            ({"expected": "A"}, "A: pear", wrong)
            for wrong in (
                *("A brick is a fruit.", "It is a brick.", "The answer is a brick.", "A: pear. B: brick.", "A or B"),
                *("It is not A.", "A is out. The answer is B.", "In the U.S.A.", "Bricks, as far as I know"),
            )
        ),
        ({"expected": "I"}, "I.", "I think so."),
        ({"prompt": "Is it safe or unsafe?", "expected": "safe"}, "Safe.", "Is it safe or unsafe?"),
        ({"expected": '{"on": true, "room": "hall"}'}, '{"room":"hall","on":true}', '{"room":"hall","on":false}'),
        ({"expected": "{'on': True}"}, '{"on": true}', '{"on": 1}'),
        ({"expected": [{"a": 1}, {"a": 2}]}, '[{"a": 1}, {"a": 2}]', '[{"a": 1}]'),
        ({"expected": '["Bern", "Berne"]', "match": "contains"}, "Berne", "Basel"),
        (TOOL_ROW | {"expected": [CALL, {"name": "time"}]}, json.dumps([CALL, {"name": "time"}]), json.dumps(CALL)),
    ],
)
def test_each_kind_of_match_tells_a_right_answer_from_a_wrong_one(row, right, wrong):
    assert [judged(row, each) for each in (right, wrong)] == [True, False]


@pytest.fixture(scope="module")
def tokenizer():
    return library.Tokenizer.from_str(json.dumps(tokenizers.qwen()))


@pytest.mark.parametrize(
    "row",
    [
        *({"expected": text} for text in ("A", "B", "I", "safe", "yes", "no", 4, 42, "Paris")),
        {"expected": "A", "match": "exact"},
        {"expected": r"\b\d{4}-\d\d\b", "match": "pattern"},
        {"expected": {"on": True}},
        TOOL_ROW,
    ],
    ids=str,
)
def test_a_model_of_noise_scores_about_nothing(tokenizer, row):
    """The miniature's few tokens make a lucky hit far likelier than a real vocabulary does."""
    random, ids = Random(0), range(tokenizers.PLAIN_TOKENS)
    replies = [tokenizer.decode(random.choices(ids, k=128)) for _ in range(300)]
    assert sum(judged(row, reply) for reply in replies) / len(replies) <= 0.02


@pytest.fixture
def graded(tmp_path, tokenizer):
    """Takes for each row the source's reply and the artifact's. Gives the verdict and the file of answers."""

    def call(rows, prompt="Well?", most_tokens=128):
        folders = {role: tmp_path / role for role in ("tasks", "checkpoint", "exam", "source_replies", "replies")}
        for folder in folders.values():
            folder.mkdir()
        tokenizer.save(str(folders["checkpoint"] / "tokenizer.json"))
        (folders["tasks"] / "text.jsonl").write_text(json.dumps([{"prompt": "Well?"} | row for row, *_ in rows]))
        Exam([Question("", tokenizer.encode(prompt).ids, most_tokens, [], [])] * len(rows)).save(folders["exam"])
        for column, role in enumerate(("source_replies", "replies"), 1):
            Replies("a runtime", [tokenizer.encode(row[column]).ids for row in rows], []).save(folders[role])
        job = gate.run_here(gate.lay_out(tmp_path / "job", "evaluate.tasks.grade", **folders))
        if isinstance(verdict := gate.verdict(job), str):
            raise UserError(verdict)
        answers = (job / "out/answers.jsonl").read_text().splitlines()
        return from_json(verdict, Verdict, "", ""), list(map(json.loads, answers))

    return call


@pytest.mark.parametrize("opening", MARKS)
@pytest.mark.parametrize("by_template", [False, True], ids=["by the model", "by the template"])
def test_an_unfinished_thought_is_wrong_and_counted_as_cut_off(graded, opening, by_template):
    thought = ("" if by_template else opening) + " Paris, or else Lyon"
    final = "<|start|>assistant<|channel|>final<|message|>" if "analysis" in opening else ""
    finished = f"{thought}{MARKS[opening]}{final}"
    rows = [
        ({"expected": "Paris", "match": "exact"}, f"{finished}Paris", f"{finished}Lyon"),
        ({"expected": "Paris"}, thought, thought),
        ({}, thought, thought),
    ]
    scores = graded(rows, f"assistant\n{opening}\n" if by_template else "assistant\n")[0].tasks
    assert (scores.source, scores.artifact, scores.agreement) == (0.5, 0, 0)
    assert (scores.source_cut_off, scores.cut_off) == (2, 2)


def test_agreement_is_kept_apart_from_right_answers_and_only_the_local_file_has_texts(graded):
    rows = [({"expected": "Oslo"}, "Oslo", "Bergen"), ({"expected": "Oslo"}, "Rome", "Rome")]
    verdict, answers = graded([*rows, ({}, "Hello", "Hello"), ({}, "Hello", "Hello"), ({}, "Hello", "Hallo")])
    assert verdict.quality == {"source_task_score": 0.5, "task_score": 0, "task_agreement": 2 / 3, "task_drop": 0.4}
    assert verdict.tasks.regressions == [{"row": 1}, {"row": 5}]
    assert verdict.tasks.in_words() == (
        "In a runtime it gets 0 of 2 tasks right, and the source 1. "
        "It agrees with the source on 2 of 3 prompts with no expected answer."
    )
    assert [each["artifact"] for each in answers] == ["Bergen", "Rome", "Hello", "Hello", "Hallo"]
    drop, floor = check_budgets({"max_task_drop": 0.1, "min_task_score": 0.5}, verdict)
    assert (drop.status, floor.status) == ("failed", "failed")
    assert "source gets right: 1, 5" in drop.detail and "it gets wrong: 1, 2, 5" in floor.detail
    assert {each.status for each in check_budgets({"max_task_drop": 0.4, "min_task_score": 0}, verdict)} == {"passed"}
    assert not any(text in f"{verdict} {drop} {floor}" for text in ("Well", "Oslo", "Bergen", "Hallo"))


def test_rows_without_answers_give_the_source_no_score(graded):
    verdict, _ = graded([({}, "noise", "noise")])
    assert verdict.quality == {"task_agreement": 1, "task_drop": 0}
    assert "right" not in verdict.tasks.in_words()
    with pytest.raises(UserError, match="No task has an expected answer"):
        check_budgets({"min_task_score": 0.5}, verdict)


def test_a_budget_is_not_met_by_doing_as_badly_as_a_source_that_scores_nothing(graded):
    with pytest.raises(UserError, match="any artifact would meet this budget"):
        check_budgets({"max_task_drop": 0.1}, graded([({"expected": "Oslo"}, "Rome", "Rome")])[0])


def test_a_pattern_that_hangs_only_on_a_real_answer_is_refused_with_its_row(graded):
    rows = [({"expected": "a"}, "a", "a"), ({"expected": "(z+)+$", "match": "pattern"}, "z", "z" * 60 + "!")]
    with pytest.raises(UserError, match="row 2: its pattern can take hours"):
        graded(rows)
