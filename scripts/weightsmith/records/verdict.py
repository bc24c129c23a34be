"""All that a judge has found, or a measurement. The host releases nothing whose verdict has a failed check."""

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ParamSpec

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import write_json
from weightsmith.records.beyond_next_token import GreedyMatch, KlAtPositions
from weightsmith.records.drafting import Drafting
from weightsmith.records.scores import BenchmarkScore, TaskScores

VERDICT_FILE = "verdict.json"
# The level of a verdict whose logits could be compared with nothing.
NO_REFERENCE = "no reference"
GATE_FAILURE = "The gate's check"
PASSED, WARNING, FAILED = "passed", "warning", "failed"
Arguments = ParamSpec("Arguments")

Figures = dict[str, int | float]
"""By name, such as `mean_kl`. A runtime gives those that it can, and a new figure needs no new format version."""
# Before the name of a kind of text, it names the mean KL on that kind.
KIND_PREFIX = "mean_kl on "


class CheckFailed(UserError):
    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"{GATE_FAILURE} `{check}` failed, so nothing was released. {detail}")
        self.check, self.detail = check, detail


def without_gate_words(message: str) -> str:
    """Returns an error less what it says of the gate, for a file that was only to be measured."""
    return re.sub(rf"{GATE_FAILURE} `[^`]*` failed, so nothing was released\. ", "", message)


def not_finite(runtime: str, wider: str) -> CheckFailed:
    """Returns the failure of a runtime whose logits overflow. `wider` names the targets to ask for instead."""
    detail = f"{runtime} gives NaN or infinity, as it does when activations pass float16's range."
    return CheckFailed("finite logits", f"{detail} Ask for {wider}.")


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    detail: str


@dataclass(frozen=True)
class Answer:
    prompt: str
    source: str
    artifact: str


@dataclass
class Verdict:
    level: str
    checks: list[Check] = field(default_factory=list)
    quality: Figures = field(default_factory=dict)
    layer_errors: dict[str, float] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    tasks: TaskScores | None = None
    lm_eval: list[BenchmarkScore] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a user of the artifact should know."""
    kept_share: float = 0.0
    """The share of the quantised weights whose codes are the source's own."""
    kl_runs: list[float] = field(default_factory=list)
    """The mean KL of each run of neighbouring tokens. With these, two files can be compared on the same text."""
    kl_by_position: list[KlAtPositions] = field(default_factory=list)
    greedy: GreedyMatch | None = None
    ignores_tools: bool = False
    """The model's chat template prints nothing of a request's tools."""
    drafting: Drafting | None = None

    @property
    def failures(self) -> list[Check]:
        """The checks that have failed."""
        return [check for check in self.checks if check.status == FAILED]

    def attempt(
        self, check: Callable[Arguments, object], *arguments: Arguments.args, **named: Arguments.kwargs
    ) -> None:
        """Makes a check on which no later one depends. If it fails, that is recorded and the judge goes on."""
        with self.recording_failure():
            check(*arguments, **named)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Ends the block at its first failed check, and records that."""
        try:
            yield
        except CheckFailed as failure:
            self.checks.append(Check(failure.check, FAILED, failure.detail))
        except Exception:
            if not self.failures:
                raise
            # No check can foresee all that is wrong with a damaged artifact, and a crash would hide the findings.
            traceback.print_exc()
            self.warn("not checked", "After an earlier failure, one of the checks could not be made.")

    def passed(self, check: str, detail: str) -> None:
        """Notes a check that has passed, with what it has found."""
        self.checks.append(Check(check, PASSED, detail))

    def require(self, check: str, holds: bool, detail: str) -> None:
        """Notes a check as passed if it holds, and else raises `CheckFailed`."""
        if not holds:
            raise CheckFailed(check, detail)
        self.passed(check, detail)

    def warn(self, check: str, detail: str) -> None:
        """Notes what a runtime can't do, however right the file is."""
        self.checks.append(Check(check, WARNING, detail))

    def save(self, folder: Path) -> None:
        """Writes verdict.json into a step's output."""
        write_json(folder / VERDICT_FILE, asdict(self))


@contextmanager
def judging(level: str, folder: Path) -> Iterator[Verdict]:
    """Gives a judge its verdict, and saves that in the folder, also where a failed check has ended the block."""
    verdict = Verdict(level)
    with verdict.recording_failure():
        yield verdict
    verdict.save(folder)


def joint_failure(failures: Sequence[Check]) -> CheckFailed:
    """Returns one error that names all of these failed checks."""
    first, *others = failures
    return CheckFailed(first.name, " ".join([first.detail, *(f"Also `{c.name}` failed. {c.detail}" for c in others)]))
