"""Turns one of the user's tasks into a question for a model, with any template engine and tokenizer."""

from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.base.rows import RenderChat
from weightsmith.evaluate.exams.tasks.rows import Task
from weightsmith.evaluate.reference.answers import Question


def prompt_for(task: Task, render: RenderChat) -> str:
    """Returns a task's prompt, and refuses a row of which the template would drop a part."""
    if (prompt := task.chat.rendered(render)) is None:
        if len(task.chat.messages) > 1 or task.chat.tools:
            raise UserError(f"{task.place}: this model has no chat template. Write the whole text as `prompt`.")
        return task.prompt
    if task.chat.tools and prompt == replace(task.chat, tools=None).rendered(render):
        raise UserError(f"{task.place}: the model's chat template ignores `tools`. Describe them in a system message.")
    if task.chat.loses_tools_in(render):
        raise UserError(f"{task.place}: the model's chat template ignores `tool_calls`. Write them as `content`.")
    return prompt


def question_for(task: Task, ids: list[int], context: int | None, stop_ids: list[int]) -> Question:
    """Returns the question with these token ids, and refuses one that leaves no room for an answer."""
    if context and len(ids) >= context:
        raise UserError(f"{task.place}: it has {len(ids)} tokens, past the model's context of {context}.")
    most_tokens = min(task.most_tokens, context - len(ids)) if context else task.most_tokens
    return Question(task.prompt, ids, most_tokens, stop_ids, [])
