"""The step that turns the user's tasks into token ids, with the source's chat template and tokenizer."""

from functools import partial
from pathlib import Path

import tokenizers
import transformers

from weightsmith.base.rowfiles import read_rows
from weightsmith.base.step import Job
from weightsmith.evaluate.exams.exam import Exam
from weightsmith.evaluate.exams.tasks.questions import prompt_for, question_for
from weightsmith.evaluate.exams.tasks.rows import OPTION, Task, read_tasks
from weightsmith.evaluate.reference import chat
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.framing import stop_ids_of
from weightsmith.model.names import TOKENIZER


class Prompter:
    """The tokenizer and the chat template in a folder."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        self.templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    def ids_of(self, task: Task) -> list[int]:
        """Returns the token ids of a task's prompt."""
        prompt = prompt_for(task, partial(chat.render_users_chat, self.templates, open_turn=True))
        return list(self.tokenizer.encode(prompt, add_special_tokens=not self.templates.chat_template).ids)


def run(job: Job) -> None:
    """Saves an exam with one question for each row, and refuses a row that the model can't take."""
    folder = job.inputs / "checkpoint"
    prompter, context, stop_ids = Prompter(folder), read_any_checkpoint(folder).spec.context, stop_ids_of(folder)
    tasks = read_tasks(read_rows(next((job.inputs / "tasks").iterdir()), OPTION))
    Exam([question_for(task, prompter.ids_of(task), context, stop_ids) for task in tasks]).save(job.output)
