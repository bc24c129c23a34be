"""What the steps behind `weightsmith inspect` and `weightsmith audit` report."""

from dataclasses import dataclass

from weightsmith.records.notes import Note

INSPECTION_FILE = "inspection.json"
AUDIT_FILE = "audit.json"


@dataclass(frozen=True)
class Inspection:
    facts: dict[str, str | int]
    notes: list[Note]
    targets: dict[str, str]
    """The route of each group of targets, with its reason."""
    sizes: dict[str, dict[str, int]]
    """The predicted bytes in those groups that are possible, by what takes the place of the `*`."""


@dataclass(frozen=True)
class Audit:
    differences: dict[str, list[str]]
    """By subject, such as `tensors`."""
    remarks: list[str]
    doubts: dict[str, list[str]]
    """What could be neither confirmed nor refuted, by subject."""
