"""How a run has gone. It needs nothing of Snakemake, which the jobs that write results would be slow to import."""

from dataclasses import dataclass
from pathlib import Path

from weightsmith.host.snakemake.ledger import Event
from weightsmith.host.store.manifest import Manifest, find_manifest


@dataclass(frozen=True)
class Ending:
    """A job is known by its first output."""

    wanted: set[str]
    """Our jobs in the graph, whether or not they had to run."""
    planned: set[str]
    not_made: set[str]
    events: list[Event]
    started_at: str
    is_interrupted: bool
    may_write_report: bool

    def manifest(self, path: str) -> Manifest | None:
        """Returns a job's output, unless that is missing, or is an earlier run's which this one was to replace."""
        return None if path in self.not_made else find_manifest(Path(path))
