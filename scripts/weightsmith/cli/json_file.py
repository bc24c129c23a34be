"""Writes the file of `--json`, however the command ends."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.disk_faults import explained
from weightsmith.records.outcomes import Outcome, RunOutcome

NO_OUTCOME = "The run was stopped, or has failed before it could say more. Its output has the reason."


def with_json(arguments: Namespace, names: Sequence[str], command: Callable[[], tuple[int, RunOutcome]]) -> int:
    """Runs the command, and returns its exit status. `names` stand in for its results if it ends without any."""
    path: Path | None = arguments.json
    if path is None or getattr(arguments, "dry_run", False):
        return command()[0]
    # Imported here because a run without the flag should not wait for it.
    from weightsmith.release.pages.json_results import json_results

    _refuse_replacing_an_input(path, arguments)
    path.parent.mkdir(parents=True, exist_ok=True)
    results, error = [], NO_OUTCOME
    # Emptied at once, so that a run that is killed leaves no earlier one's results.
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        try:
            status, outcome = command()
            error = outcome.error or error
            # Where Snakemake itself has failed, what lies in the folder says nothing of this run.
            results = outcome.results if not status or any(each.error for each in outcome.results) else []
            return status
        except (UserError, OSError) as failure:
            error = explained(failure)
            raise
        finally:
            file.write(json_results(results or [Outcome(name, error=error) for name in names]))


def _refuse_replacing_an_input(path: Path, arguments: Namespace) -> None:
    values = [value for key, value in vars(arguments).items() if key != "json"]
    words = [word for value in values for word in (value if isinstance(value, list) else [value])]
    # With the values of `--set`.
    named = [each for word in words if isinstance(word, str) for each in (word, word.partition("=")[2]) if each]
    if path.is_file() and any(Path(each).expanduser().resolve() == path.resolve() for each in named):
        raise UserError(f"--json would replace {path}, which this command reads. Name another file.")
