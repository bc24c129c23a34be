"""An exam and the replies to it, as steps hand them on."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from weightsmith.evaluate.reference.answers import Question
from weightsmith.jsonfiles import read_json, write_json

EXAM_FILE, REPLIES_FILE = "exam.json", "replies.json"


@dataclass(frozen=True)
class Passage:
    """A text whose ending is to be scored."""

    context: list[int]
    ending: list[int]


@dataclass(frozen=True)
class Exam:
    questions: list[Question]
    passages: list[Passage] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        write_json(folder / EXAM_FILE, asdict(self))


@dataclass(frozen=True)
class Replies:
    runtime: str
    answers: list[list[int]]
    likelihoods: list[tuple[float, bool]]
    """For each passage, its ending's log probability, and whether that ending is the greedy one."""

    def save(self, folder: Path) -> None:
        write_json(folder / REPLIES_FILE, asdict(self))


def read_exam(folder: Path) -> Exam:
    record = read_json(folder / EXAM_FILE)
    return Exam([Question(**each) for each in record["questions"]], [Passage(**each) for each in record["passages"]])


def read_replies(folder: Path) -> Replies:
    return Replies(**read_json(folder / REPLIES_FILE))
