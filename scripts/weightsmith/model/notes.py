"""The record of what was repaired, inferred or lost on the way to the canonical checkpoint."""

from dataclasses import dataclass, field

from weightsmith.records.notes import Note


@dataclass
class Notes:
    entries: list[Note] = field(default_factory=list)

    def repaired(self, text: str) -> None:
        """Notes a fault of the source that was mended. A repeated note is kept once."""
        self._add("repair", text)

    def inferred(self, text: str) -> None:
        """Notes a fact that no file states, and that was worked out or assumed."""
        self._add("inference", text)

    def lossy(self, text: str) -> None:
        """Notes precision that the weights have lost, and that no target can regain."""
        self._add("lossy", text)

    def _add(self, kind: str, text: str) -> None:
        if (entry := Note(kind, text)) not in self.entries:
            self.entries.append(entry)
