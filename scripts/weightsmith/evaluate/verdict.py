"""The checks that a judge has made. A failed one ends the job, so a verdict holds none."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json, write_json

# The level of a verdict whose logits could be compared with nothing.
NO_REFERENCE = "no reference"


class CheckFailed(UserError):
    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"The gate's check `{check}` failed, so nothing was released. {detail}")
        self.detail = detail


@dataclass
class Verdict:
    level: str
    checks: list[Json] = field(default_factory=list)
    quality: Json = field(default_factory=dict)
    layer_errors: dict[str, float] = field(default_factory=dict)
    answers: list[Json] = field(default_factory=list)

    def passed(self, check: str, detail: str) -> None:
        self.checks.append({"name": check, "status": "passed", "detail": detail})

    def require(self, check: str, holds: bool, detail: str) -> None:
        if not holds:
            raise CheckFailed(check, detail)
        self.passed(check, detail)

    def warn(self, check: str, detail: str) -> None:
        """For what a runtime can't do however right the file is."""
        self.checks.append({"name": check, "status": "warning", "detail": detail})

    def save(self, folder: Path) -> None:
        write_json(folder / "verdict.json", asdict(self))
