"""The step that turns the user's tasks into token ids, with the source's chat template and tokenizer."""

from dataclasses import replace
from functools import partial
from typing import Any

import tokenizers
import transformers

from weightsmith.base.errors import UserError
from weightsmith.base.rowfiles import read_rows
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.exam import Exam
from weightsmith.evaluate.exams.tasks.rows import OPTION, Task, read_tasks
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.answers import Question
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.framing import stop_ids_of
from weightsmith.model.names import TOKENIZER


def run(job: Job) -> None:
    """Saves an exam with one question for each row, and refuses a row that the model can't take."""
    folder = job.inputs / "checkpoint"
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    context, stop_ids, questions = read_any_checkpoint(folder).spec.context, stop_ids_of(folder), []
    for task in read_tasks(read_rows(next((job.inputs / "tasks").iterdir()), OPTION)):
        ids = tokenizer.encode(_prompt(task, templates), add_special_tokens=not templates.chat_template).ids
        if context and len(ids) >= context:
            raise UserError(f"{task.place}: it has {len(ids)} tokens, past the model's context of {context}.")
        most_tokens = min(task.most_tokens, context - len(ids)) if context else task.most_tokens
        questions.append(Question(task.prompt, ids, most_tokens, stop_ids, []))
    Exam(questions).save(job.output)


def _prompt(task: Task, templates: Any) -> str:
    render = partial(chat.render_users_chat, templates, open_turn=True)
    if (prompt := task.chat.rendered(render)) is None:
        if len(task.chat.messages) > 1 or task.chat.tools:
            raise UserError(f"{task.place}: this model has no chat template. Write the whole text as `prompt`.")
        return task.prompt
    if task.chat.tools and prompt == replace(task.chat, tools=None).rendered(render):
        raise UserError(f"{task.place}: the model's chat template ignores `tools`. Describe them in a system message.")
    if task.chat.loses_tools_in(render):
        raise UserError(f"{task.place}: the model's chat template ignores `tool_calls`. Write them as `content`.")
    return prompt
