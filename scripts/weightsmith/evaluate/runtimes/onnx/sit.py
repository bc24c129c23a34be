"""The step that has an ONNX folder answer an exam in ONNX Runtime."""

from functools import partial

from weightsmith.base.step import Job
from weightsmith.evaluate.exams.sitting import Candidate, sit
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.runtimes.onnx.genai import GenAi
from weightsmith.evaluate.runtimes.onnx.session import Session
from weightsmith.model.native import read_checkpoint

# The graph gives logits for every token of a prompt.
MOST_PROMPT_TOKENS = 1024


def run(job: Job) -> None:
    folder = job.inputs / "artifact"
    if job.params["route"] == "upstream":
        genai = GenAi(folder, job.threads)
        sit(Candidate("ONNX Runtime GenAI", genai.answers, lambda ids, count: [genai.prefill(ids)[-count:]]), job)
        return
    session = Session(folder, read_checkpoint(job.inputs / "checkpoint").spec.head_dim, job.threads, exact=False)
    answers = partial(_answers, session)
    sit(Candidate("ONNX Runtime", answers, lambda ids, count: [session.prefill(Window(0, ids))[0][-count:]]), job)


def _answers(session: Session, questions: list[Question]) -> list[list[int]]:
    """The graphs take no padding on the left, so only prompts of one length share a batch."""
    answers: dict[int, list[int]] = {}
    for length in {len(question.ids) for question in questions}:
        numbers = [number for number, question in enumerate(questions) if len(question.ids) == length]
        size = max(MOST_PROMPT_TOKENS // length, 1)
        for start in range(0, len(numbers), size):
            batch = numbers[start : start + size]
            answers.update(zip(batch, session.answers([questions[number] for number in batch]), strict=True))
    return [answers[number] for number in range(len(questions))]
