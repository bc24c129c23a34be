"""Which file is recommended, and how the chart marks it."""

import pytest

from weightsmith.records.evaluation import Evaluation, SourceNotes, StagedCheck
from weightsmith.records.scores import TaskScores, scores_as_figures
from weightsmith.release.choosing.recommendation import recommend, recommendations
from weightsmith.release.pages.card import for_readers
from weightsmith.release.pages.plots import Point, trade_off
from weightsmith.release.results.evaluation import SUGGESTION


def file(size, kl=None, wrong=None, source_wrong=2, rows=48, met=None, text=12.0):
    quality = {"size_bytes": size * 10**6} | ({} if kl is None else {"mean_kl": kl, "source_perplexity": text})
    tasks = None
    if wrong is not None:
        lists = {"wrong_rows": list(range(wrong)), "source_wrong_rows": list(range(source_wrong))}
        tasks = TaskScores(1 - source_wrong / rows, 1 - wrong / rows, rows, [], "llama.cpp", **lists)
    checks = [StagedCheck("convert", met, "passed", "")] if met else []
    quality |= scores_as_figures(tasks)
    return Evaluation(1, True, "ran", "", checks, [], [], quality, {}, [], None, SourceNotes(False, []), tasks=tasks)


@pytest.mark.parametrize(
    ("files", "chosen", "phrase"),
    [
        ([file(145, 0.004), file(105, 0.06), file(90, 0.3)], 1, "at most small"),
        ([file(105, 0.2), file(90, 0.3)], 0, "closest to the source"),
        ([file(145, 0.004, met="max_kl"), file(90, 0.3, met="max_kl")], 1, "meets the budget"),
        # The largest has the lowest KL and the lowest score.
        ([file(145, 0.004, 9), file(105, 0.15, 2), file(90, 0.3, 8)], 1, "as well as the source"),
        ([file(145, 0.004, 2), file(90, 0.3, 3)], 1, "its loss is noticeable"),
        # One that beats its source by luck raises no bar.
        ([file(145, 0.004, 1, 6), file(90, 0.05, 6, 6)], 1, "as well as the source"),
        ([file(145, 0.004, 9), file(105, 0.06, 10), file(90, 0.3, 20)], 1, "Every file falls behind"),
        # Four points of a thousand rows are no noise.
        ([file(145, 0.004, 2, rows=1000), file(90, 0.05, 42, rows=1000)], 0, "as well as the source"),
        ([file(145, 0.004, 2), file(90, 0.3, 9, met="max_task_drop")], 1, "meets the budget for the tasks"),
        ([file(91.9, 0.03), file(91.7, 0.09)], 0, "at most small"),
        ([file(145, 0.004, 48, 48), file(90, 0.3, 48, 48)], 0, "at most small"),
        # With no source, the first file is no bar.
        ([file(90, None, 20, 20), file(145, None, 2, 20)], 1, "as well as the best"),
    ],
)
def test_the_smallest_file_that_is_good_enough_is_recommended(files, chosen, phrase):
    found = recommend({str(number): each for number, each in enumerate(files)})
    assert found.name == str(chosen) and phrase in found.reason


def test_each_format_gets_its_own_and_other_texts_stay_apart():
    results = {"gguf-q8_0": file(145, 0.004), "onnx-int4": file(80, 0.05), "gguf-q6_k": file(120, 0.01, text=9.0)}
    assert [(each.name, len(each.among)) for each in recommendations(results)] == [("onnx-int4", 2)]
    assert [each.name for each in recommendations(results | {"gguf-q4_0": file(90, 0.05)})] == ["gguf-q4_0"]
    assert recommendations({"gguf-q8_0": results["gguf-q8_0"], "hf": file(270)}) == []


def test_the_chart_marks_the_files_that_no_smaller_one_beats_and_needs_two():
    files = {"a": file(145, 0.004, 9), "b": file(105, 0.15, 2), "c": file(90, 0.3, 8), "tried": file(80, 0.4, 1)}
    points = [Point(name, gate, is_usable=name != "tried") for name, gate in files.items()]
    plot = trade_off(points)
    assert (plot["title"], [each["label"] for each in plot["points"] if each["is_best"]]) == ("tasks right", ["b", "c"])
    assert trade_off(points[:1]) is None


def test_a_card_keeps_the_finding_and_drops_the_advice_for_the_builder():
    remarks = ["It is ruined. Ask for more bits, or pass --calibrate. options.eval.max_kl makes it fail.", SUGGESTION]
    assert for_readers([*remarks, "Calibrated on 9 tokens of the user's text."]) == [
        "It is ruined.",
        "Calibrated on 9 tokens of a private text.",
    ]
