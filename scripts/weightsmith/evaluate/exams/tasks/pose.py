"""The step that turns the user's tasks into token ids, with the source's chat template and tokenizer."""

from typing import Any

import tokenizers
import transformers

from weightsmith.errors import UserError
from weightsmith.evaluate.exams.exam import Exam
from weightsmith.evaluate.exams.tasks.rows import Task, read_tasks
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.spelling import stop_ids_of
from weightsmith.model.checkpoint import TOKENIZER, read_any_checkpoint
from weightsmith.step import Job


def run(job: Job) -> None:
    folder = job.inputs / "checkpoint"
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    context, stop_ids, questions = read_any_checkpoint(folder).spec.context, stop_ids_of(folder), []
    for task in read_tasks(next((job.inputs / "tasks").iterdir())):
        ids = tokenizer.encode(_prompt(task, templates), add_special_tokens=not templates.chat_template).ids
        if context and len(ids) >= context:
            raise UserError(f"{task.place}: it has {len(ids)} tokens, past the model's context of {context}.")
        most_tokens = min(task.most_tokens, context - len(ids)) if context else task.most_tokens
        questions.append(Question(task.prompt, ids, most_tokens, stop_ids, []))
    Exam(questions).save(job.output)


def _prompt(task: Task, templates: Any) -> str:
    if not templates.chat_template:
        if len(task.messages) > 1 or task.tools:
            raise UserError(f"{task.place}: this model has no chat template. Write the whole text as `prompt`.")
        return task.prompt
    prompt = chat.render(templates, task.messages, task.tools)
    if prompt is None:
        raise UserError(f"{task.place}: the model's chat template refuses this chat. Check the order of its roles.")
    if task.tools and prompt == chat.render(templates, task.messages):
        raise UserError(f"{task.place}: the model's chat template ignores `tools`. Describe them in a system message.")
    return prompt
