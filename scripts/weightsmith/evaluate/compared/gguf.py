"""The step that reads anyone's GGUF as llama-server would."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Job
from weightsmith.evaluate.compared.findings import PIECES_FILE
from weightsmith.evaluate.compared.reading import save_reading, tasks_of
from weightsmith.evaluate.compared.sameness import Shape, refuse_other_model
from weightsmith.evaluate.exams.tasks.questions import prompt_for, question_for
from weightsmith.evaluate.exams.tasks.rows import Task
from weightsmith.evaluate.formats.gguf.tokens import check_chat, check_stop_ids, check_token_ids
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.clock import on_fixed_day
from weightsmith.evaluate.runtimes.llamacpp.chats import chat_prompts
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.observe import read_texts
from weightsmith.evaluate.runtimes.llamacpp.windows import model_file
from weightsmith.model.gguf.cache import model_keys
from weightsmith.model.gguf.header import read_header
from weightsmith.model.native import read_with_family
from weightsmith.records.verdict import CheckFailed, Verdict


def run(job: Job) -> None:
    """Refuses a file that is damaged or of another model. Else writes its findings, its exam and its vocabulary."""
    path, tasks = model_file(job.inputs / "artifact"), tasks_of(job)
    metadata = read_header(path)[0]
    try:
        runtime = Runtime(path, job.threads, exact=True)
    except CheckFailed as failure:
        raise UserError(f"It is damaged, or no model that our llama.cpp knows. {failure.detail}") from None
    with closing(runtime):
        findings = list(_findings(runtime, path, metadata, job)) if (job.inputs / "checkpoint").exists() else []
        with on_fixed_day(job.scratch):
            prompts = _chat_prompts(path, tasks) if "tokenizer.chat_template" in metadata else {}
        context, stop_ids = model_keys(metadata).get("context_length"), runtime.stop_ids()

        def ask(task: Task) -> Question:
            prompt = prompts.get(task.place) or {"ids": runtime.tokenize(prompt_for(task, lambda *_, **__: None))}
            if "error" in prompt:
                raise UserError(f"{task.place}: {prompt['error']}")
            return question_for(task, prompt["ids"], context, stop_ids)

        save_reading(findings, tasks, ask, job.output)
        if tasks:
            write_json(job.output / PIECES_FILE, {"pieces": [piece.hex() for piece in runtime.pieces()]})


def _chat_prompts(path: Path, tasks: list[Task]) -> dict[str, Json]:
    chats = [
        {"messages": task.chat.messages} | ({"tools": task.chat.tools} if task.chat.tools else {}) for task in tasks
    ]
    return {task.place: prompt for task, prompt in zip(tasks, chat_prompts(path, chats), strict=True)}


def _findings(runtime: Runtime, path: Path, metadata: Json, job: Job) -> Iterator[str]:
    """Yields what would fail the gate. Its warnings are left out, since they are llama.cpp's for any file."""
    source, keys = read_with_family(job.inputs / "checkpoint"), model_keys(metadata)
    shape = Shape(keys["embedding_length"], keys["block_count"] - keys.get("nextn_predict_layers", 0))
    tokens = dict(enumerate(metadata.get("tokenizer.ggml.tokens", ())))
    yield from refuse_other_model(shape, tokens, source)
    if source.embeds:
        return
    expected = read_expected(job.inputs / "reference")
    observed = read_texts(runtime, path, expected, job.scratch)
    tokenizer, chats, stops = Verdict("ran"), Verdict("ran"), Verdict("ran")
    tokenizer.attempt(check_token_ids, metadata, source, expected, observed, tokenizer)
    chats.attempt(check_chat, metadata, source, expected, observed, chats)
    stops.attempt(check_stop_ids, metadata, source, observed, stops)
    for subject, verdict in (
        ("tokenizer differs", tokenizer),
        ("chat prompts differ", chats),
        ("stop ids differ", stops),
    ):
        yield from (f"Its {subject} from the source's. {check.detail}" for check in verdict.failures)
    end = metadata.get("tokenizer.ggml.eos_token_id")
    if end in tokens and end not in (*source.stop_ids, source.tokenizer.role_id("eos")) and not stops.failures:
        yield f"Its stop ids differ from the source's. It also stops at {end} ({tokens[end]})."
