"""A user's calibration text: its chats as the model will see them, and whether it is fit to calibrate on."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.rows import texts_and_chats
from weightsmith.model.chat import render_whole_chat
from weightsmith.model.tokenizer import Tokenizer

# By their length, how many different runs of characters a text must have. A few words in any order lack the short
# ones, and a passage that is repeated lacks the long ones. The shortest prose that may be given has several times both.
FEWEST_RUNS = {3: 100, 32: 1000}


class Rendering:
    """Renders rows with the model's chat template, and notes where that leaves out their tools."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._render = partial(render_whole_chat, tokenizer)
        self.warnings: list[str] = []

    def documents(self, path: Path, option: str) -> Iterator[str]:
        """Yields each text of the file, and each chat as a prompt. Errors name `option`."""
        for document, _ in texts_and_chats(path, option):
            if isinstance(document, str):
                yield document
                continue
            if not self.warnings and document.loses_tools_in(self._render):
                self.warnings.append(
                    f"The model's chat template prints no tools or tool calls, so those in {option} were not "
                    "calibrated on."
                )
            yield document.as_text(self._render)


def refuse_repetition(text: str, option: str) -> None:
    """Refuses a text with too few different runs of characters. Not every language has words to count."""
    if not all(_has_runs(text, length, count) for length, count in FEWEST_RUNS.items()):
        raise UserError(
            f"{option} repeats the same few words, and calibrating on it would make the model worse. Give a varied "
            "text like those that the model will see, or pass --calibrate with no text, and the model will write one."
        )


def _has_runs(text: str, length: int, count: int) -> bool:
    runs = set()
    for start in range(len(text)):
        runs.add(text[start : start + length])
        if len(runs) >= count:
            return True
    return False
