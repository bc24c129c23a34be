"""An exam and the replies to it, as steps hand them on."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.evaluate.reference.answers import Question

EXAM_FILE, REPLIES_FILE = "exam.json", "replies.json"


@dataclass(frozen=True)
class Passage:
    """A text whose ending is to be scored."""

    context: list[int]
    ending: list[int]


@dataclass(frozen=True)
class _EndedByText(Question):
    stop_texts: list[str]
    spellings: list[str]

    def is_answered_by(self, answer: list[int]) -> bool:
        recent = answer[-max(map(len, self.stop_texts), default=1) :]
        text = "".join(self.spellings[id_] if id_ < len(self.spellings) else "" for id_ in recent)
        # Some tokenizers drop the space with which a text begins.
        text = text.removeprefix(" ") if len(recent) == len(answer) else text
        return super().is_answered_by(answer) or any(stop in text for stop in self.stop_texts)


@dataclass(frozen=True)
class Exam:
    questions: list[Question]
    passages: list[Passage] = field(default_factory=list)
    stop_texts: list[list[str]] = field(default_factory=list)
    """For each question, the texts at which its answer ends. Empty where no question has any."""
    spellings: list[str] = field(default_factory=list)
    """The text of each token, with which a runtime finds those although it has no tokenizer."""

    def questions_with_stops(self) -> list[Question]:
        """Returns the questions, each of which also ends at its stop texts."""
        if not self.stop_texts:
            return self.questions
        pairs = zip(self.questions, self.stop_texts, strict=True)
        return [_EndedByText(**vars(question), stop_texts=texts, spellings=self.spellings) for question, texts in pairs]

    def save(self, folder: Path) -> None:
        """Writes exam.json."""
        write_json(folder / EXAM_FILE, asdict(self))


@dataclass(frozen=True)
class Replies:
    runtime: str
    answers: list[list[int]]
    likelihoods: list[tuple[float, bool]]
    """For each passage, its ending's log probability, and whether that ending is the greedy one."""

    def save(self, folder: Path) -> None:
        """Writes replies.json."""
        write_json(folder / REPLIES_FILE, asdict(self))


def read_exam(folder: Path) -> Exam:
    """Reads the exam that a step has saved in this folder."""
    record = read_json(folder / EXAM_FILE)
    questions, passages = [Question(**each) for each in record["questions"]], [Passage(**p) for p in record["passages"]]
    return Exam(questions, passages, record["stop_texts"], record["spellings"])


def read_replies(folder: Path) -> Replies:
    """Reads the replies that a runtime has saved in this folder."""
    return Replies(**read_json(folder / REPLIES_FILE))
