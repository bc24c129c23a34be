"""The user's tasks and lm-evaluation-harness, in each runtime."""

import json
import shutil

import onnx
import pytest
import tokenizers

from support import gate, miniatures, oracles
from support.hub import Hub
from support.workspace import SHORT_EVAL, SMOLLM2
from weightsmith.evaluate.exams.exam import read_exam, read_replies
from weightsmith.evaluate.exams.harness.files import data_name
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.config.pins import PINS_FILE
from weightsmith.model.tokenizer import FIXED_DAY

pytestmark = pytest.mark.containers

PROMPTS = ["Hi", "Yo", "Why is it so?", "Tell me about the ferry. " * 40, "Ho"]
CAPITALS = {"France": "Paris", "Germany": "Berlin", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo"}


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_every_runtime_gives_in_a_batch_what_transformers_answers_to_each_prompt_alone(normalize, tmp_path):
    source = miniatures.llama32().save(tmp_path / "source")
    model = normalize(source)
    tasks = write_rows(tmp_path / "tasks/text.jsonl", [{"prompt": text, "max_tokens": 6} for text in PROMPTS]).parent
    prepared = gate.lay_out(tmp_path / "prompts", "evaluate.tasks.pose", checkpoint=model.folder, tasks=tasks)
    inputs = {"checkpoint": model.folder, "exam": gate.output(gate.run_in("reference", [prepared])[0])}
    (gguf := tmp_path / "gguf").mkdir()
    model.gguf("f32").rename(gguf / "model.gguf")

    def answering(runtime, artifact):
        folder = tmp_path / f"answers-{artifact.name}-{runtime}"
        return gate.lay_out(folder, RUNTIMES[runtime].answering_step, artifact=artifact, **inputs)

    jobs = gate.run_in("llamacpp", [answering("llamacpp", gguf)])
    folders = [model.convert(name) for name in ("onnx-fp32", "onnx-portable-fp32", "onnx-fp32")]
    # Anyone else's graph is run by GenAI.
    graph = onnx.load(folders[-1] / "model.onnx", load_external_data=False)
    graph.producer_name = "somebody"
    onnx.save(graph, folders[-1] / "model.onnx")
    jobs += [gate.run_here(answering("onnx", folder)) for folder in folders]
    assert read_replies(gate.output(jobs[-1])).runtime == "ONNX Runtime GenAI"
    decoded = [answering(name.split("-")[0], model.convert(name)) for name in ("trtllm-bf16", "mlc-q0f16", "vllm-fp8")]
    *exact, rounded = gate.run_in("reference", [answering("reference", model.folder), *decoded])

    chats = [[{"role": "user", "content": text}] for text in PROMPTS]
    wanted = oracles.ask("greedy_answers", folder=source, chats=chats, tokens=6, day=FIXED_DAY.isoformat())
    assert len({tuple(each) for each in wanted}) > 2
    for job in (*jobs, *exact):
        assert json.loads((gate.output(job) / "replies.json").read_text())["answers"] == wanted, job.name
    firsts = [each[:1] for each in json.loads((gate.output(rounded) / "replies.json").read_text())["answers"]]
    assert sum(first == each[:1] for first, each in zip(firsts, wanted, strict=True)) >= 3


def test_a_chat_that_the_model_cannot_take_is_refused_with_its_line(normalize, tmp_path):
    model = normalize(miniatures.llama32(max_position_embeddings=64, rope_scaling=None))
    rows = {"ignores `tools`": {"prompt": "Hi", "tools": [{"name": "f"}]}, "context of 64": {"prompt": PROMPTS[3]}}
    jobs = []
    for number, row in enumerate(rows.values()):
        tasks = write_rows(tmp_path / f"{number}/text.jsonl", [{"prompt": "Hi"}, row]).parent
        jobs.append(
            gate.lay_out(tmp_path / f"prompts-{number}", "evaluate.tasks.pose", checkpoint=model.folder, tasks=tasks)
        )
    for phrase, job in zip(rows, gate.run_in("reference", jobs), strict=True):
        assert "line 2" in gate.verdict(job) and phrase in gate.verdict(job)


@pytest.mark.release
def test_a_real_model_knows_its_capitals_as_q8_0_and_none_as_tq2_0(warm, tmp_path):
    rows = [{"prompt": f"What is the capital of {land}?", "expected": city} for land, city in CAPITALS.items()]
    tasks = write_rows(tmp_path / "mine.jsonl", [row | {"max_tokens": 16} for row in rows])
    targets = ("gguf-q8_0", "gguf-tq2_0")
    warm.build(SMOLLM2, *targets, options={"eval": SHORT_EVAL["eval"] | {"tasks": tasks}}).ok()
    working, broken = (warm.record(target)["tasks"] for target in targets)
    assert (working["source"], working["artifact"], broken["artifact"]) == (1, 1, 0)


def test_tasks_tell_a_broken_quant_from_a_working_one_and_a_budget_fails_it(warm, llama, tmp_path):
    prompts = [f"What is the capital of {land}?" for land in CAPITALS]
    chats = [[{"role": "user", "content": text}] for text in prompts]
    ids = oracles.ask("greedy_answers", folder=llama, chats=chats, tokens=8, day=FIXED_DAY.isoformat())
    expected = tokenizers.Tokenizer.from_file(str(llama / "tokenizer.json")).decode_batch(
        ids, skip_special_tokens=False
    )
    rows = [
        {"prompt": text, "expected": right, "match": "exact"} for text, right in zip(prompts, expected, strict=True)
    ]
    rows.append({"prompt": "<b>Say\x1b[2J hello</b>"})
    tasks = write_rows(tmp_path / "mine.jsonl", [row | {"max_tokens": 8} for row in rows])
    targets, options = ("gguf-f32", "gguf-tq2_0"), SHORT_EVAL["eval"] | {"tasks": tasks}
    run = warm.build(llama, *targets, options={"eval": options}).ok()
    working, broken = (warm.record(target)["tasks"] for target in targets)
    assert (working["source"], working["artifact"], working["total"], broken["artifact"]) == (1, 1, 6, 0)
    assert broken["regressions"] == [{"row": number} for number in range(1, 7)]
    assert "gets 0 of 5 tasks right, and the source 5" in run.output and 'Row 1, "What is' in run.output
    assert "\x1b[2J" not in run.output
    assert "gets 0 of 5" in (warm.result("gguf-tq2_0") / "README.md").read_text()
    page = (warm.folder / "results/report.html").read_text()
    assert "&lt;b&gt;Say" in page and "<b>Say" not in page

    shutil.rmtree(warm.folder / "results")
    run = warm.build(llama, *targets, options={"eval": options | {"max_task_drop": 0.2}}, flags=["-k"])
    assert run.refused("`max_task_drop` failed", "gets 0 of 5", "m.gguf-tq2_0.answers.jsonl").ran == []
    answers = (warm.folder / "results/m.gguf-tq2_0.answers.jsonl").read_text().splitlines()
    assert [json.loads(line)["expected"] for line in answers] == [*expected, None]
    assert [path.name for path in warm.result("").iterdir()] == ["gguf-f32"]

    forged = warm.record("gguf-f32") | {"tasks": working | {"source": 0.5}}
    (warm.result("gguf-f32") / "eval.json").write_text(json.dumps(forged))
    warm.weightsmith("verify", warm.result("gguf-f32")).refused("eval.json")


COMMON = "test_split: test\ndoc_to_text: 'Q: {{question}}\\nA:'\n"
HARNESS_TASKS = {
    "choice": "include: common.yaml\noutput_type: multiple_choice\ndoc_to_choice: !function helpers.choices\n"
    "doc_to_target: label\nnum_fewshot: 1\nfewshot_split: test\nmetric_list: [{metric: acc}, {metric: acc_norm}]\n",
    "ending": f"{COMMON}output_type: loglikelihood\ndoc_to_target: ' {{{{city}}}}'\n"
    "metric_list: [{metric: perplexity}]\n",
    "rolling": "test_split: test\noutput_type: loglikelihood_rolling\ndoc_to_text: ''\ndoc_to_target: question\n"
    "metric_list: [{metric: bits_per_byte}]\n",
    "writing": f"{COMMON}output_type: generate_until\ndoc_to_target: city\nprocess_results: !function helpers.length\n"
    "generation_kwargs: {until: [e], max_gen_toks: 8, do_sample: false}\n"
    "metric_list: [{metric: length, aggregation: mean, higher_is_better: true}]\n",
}
HELPERS = f"""
def choices(doc):
    return {list(CAPITALS.values())}

def length(doc, results):
    return {{"length": sum(map(ord, results[0]))}}
"""
EXAMPLES = [
    {"question": f"Where in {land}?", "city": city, "label": n} for n, (land, city) in enumerate(CAPITALS.items())
]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("target", "tolerance"),
    # llama.cpp keeps its cache in float16, as it does for users.
    [("gguf-f32", 1e-2), pytest.param("onnx-fp32", 1e-4, marks=pytest.mark.release)],
)
def test_an_exact_artifact_has_the_scores_of_the_harness_run_by_hand_on_the_source(warm, llama, target, tolerance):
    write_rows(warm.folder / "data/rows.jsonl", EXAMPLES)
    (folder := warm.folder / "mine").mkdir()
    (folder / "common.yaml").write_text(COMMON)
    (folder / "helpers.py").write_text(HELPERS)
    data = "dataset_path: json\ndataset_kwargs: {data_files: {test: data/rows.jsonl}}\n"
    for name, text in HARNESS_TASKS.items():
        (folder / f"{name}.yaml").write_text(f"task: {name}\n{data}{text}")
    tasks = [f"mine/{name}.yaml" for name in HARNESS_TASKS]
    run = warm.build(llama, target, options={"eval": SHORT_EVAL["eval"] | {"lm_eval": tasks}}).ok()

    harness = next(oracles.program("lmeval", "python").parents[1].glob("lib/python3*/site-packages"))
    by_hand = oracles.ask("harness_by_hand", harness=harness, folder=warm.folder, source=llama, tasks=tasks)
    scores = warm.record(target)["lm_eval"]
    assert [each["task"] for each in scores] == ["choice", *HARNESS_TASKS]
    for each in scores:
        wanted = by_hand[each["task"]][f"{each['metric']},none"]
        assert each["source"] == pytest.approx(wanted, rel=1e-4), each
        assert each["artifact"] == pytest.approx(wanted, rel=tolerance), each
    assert "On rolling its bits_per_byte is" in run.output
    assert str(warm.folder) not in json.dumps(warm.record(target, "provenance.json"))


@pytest.mark.extended
def test_a_benchmarks_prompt_is_never_cut_and_its_answer_ends_at_a_stop_text(normalize, tmp_path):
    model = normalize(miniatures.llama32(max_position_embeddings=8192))
    prompt = PROMPTS[3] * 10

    def prepared(name, question, settings):
        files = tmp_path / name / "files"
        files.mkdir(parents=True)
        (files / data_name("rows.jsonl")).parent.mkdir(parents=True)
        write_rows(files / data_name("rows.jsonl"), [{"question": question, "city": "Oslo"}])
        data = "dataset_path: json\ndataset_kwargs: {data_files: {test: rows.jsonl}}\n"
        task = f"task: t\n{data}{COMMON}output_type: generate_until\ndoc_to_target: city\ngeneration_kwargs: {settings}"
        (files / "t.yaml").write_text(task)
        params = {"tasks": ["t.yaml"]}
        return gate.lay_out(
            tmp_path / name / "job", "evaluate.lm_eval.pose", params, checkpoint=model.folder, lm_eval=files
        )

    long, too_long, stopped = gate.run_in(
        "lmeval",
        [
            prepared("long", prompt, "{max_gen_toks: 2048}"),
            prepared("too long", "Hi", "{max_gen_toks: 32768}"),
            prepared("stopped", "Hi", "{max_gen_toks: 200, until: [e]}"),
        ],
    )
    (question,) = read_exam(gate.output(long)).questions
    assert len(question.ids) > 4096 and question.most_tokens == 2048
    assert "up to 32,768 tokens" in gate.verdict(too_long) and "max_gen_toks" in gate.verdict(too_long)
    answering = gate.lay_out(
        tmp_path / "answers", "evaluate.reference.sit", artifact=model.folder, exam=gate.output(stopped)
    )
    (answer,) = read_replies(gate.output(gate.run_in("reference", [answering])[0])).answers
    decode = tokenizers.Tokenizer.from_file(str(model.folder / "tokenizer.json")).decode
    assert ["e" in decode(ids, skip_special_tokens=False) for ids in (answer[:-1], answer)] == [False, True]


# The harness takes many seconds to index the tasks that it has by name.
OWN_PIQA = """
task: mine
dataset_path: baber/piqa
output_type: multiple_choice
validation_split: validation
doc_to_text: goal
doc_to_target: label
doc_to_choice: "{{[sol1, sol2]}}"
metric_list: [{metric: acc}, {metric: acc_norm}]
"""


@pytest.mark.extended
@pytest.mark.parametrize("task", ["mine.yaml", pytest.param("piqa", marks=pytest.mark.release)])
def test_a_tasks_data_on_the_hub_is_fetched_pinned_and_cached(warm, llama, tmp_path, task):
    def publish(count):
        rows = [{"goal": f"Open jar {n}", "sol1": "Twist it", "sol2": "Paint it", "label": n % 2} for n in range(count)]
        for split in ("train", "validation"):
            write_rows(tmp_path / f"piqa/data/{split}.jsonl", rows)

    (tmp_path / "piqa").mkdir()
    publish(4)
    (tmp_path / "mine.yaml").write_text(OWN_PIQA)
    name, given = (task, task) if task == "piqa" else ("mine", str(tmp_path / task))
    options = {"eval": SHORT_EVAL["eval"] | {"lm_eval": given, "lm_eval_limit": 3}}
    with Hub(tmp_path / "piqa", repository="datasets/baber/piqa") as hub:
        online, first = warm.with_environment(HF_ENDPOINT=hub.address), hub.main
        online.build(llama, "hf", options=options).ok()
        assert [(each["task"], each["metric"]) for each in warm.record("hf")["lm_eval"]] == [
            (name, "acc"),
            (name, "acc_norm"),
        ]
        assert (
            json.loads((warm.folder / PINS_FILE).read_text())["sources"]["hf://datasets/baber/piqa@main"]["commit"]
            == first
        )
        assert f"hf://datasets/baber/piqa@{first}" in json.dumps(warm.record("hf", "provenance.json"))
        publish(6)
        hub.publish(tmp_path / "piqa")
        hub.requests.clear()
        second = online.elsewhere()
        shutil.copy(warm.folder / PINS_FILE, second.folder)
        assert second.build(llama, "hf", options=options).ok().ran == hub.requests == []
    if task == "piqa":
        warm.weightsmith("reproduce", warm.result("hf"), "--source", llama).ok()
