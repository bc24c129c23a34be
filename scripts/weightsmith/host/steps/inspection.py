"""Runs the inspection step on a source's small files and headers, with nothing hashed or stored."""

from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import cache_folder
from weightsmith.host.network import trust_on_host
from weightsmith.host.steps.execution import Console, Task, execute
from weightsmith.records.codec import from_json
from weightsmith.records.inspection import INSPECTION_FILE, Inspection
from weightsmith.records.orders import FetchOrder, LocalOrder


def inspect_source(orders: Mapping[str, LocalOrder | FetchOrder], task: Task, console: Console) -> Inspection:
    """Returns what a source is. Takes the order that would bring each role's files."""
    with scratch_folder(cache_folder() / "tmp") as folder:
        files = {
            f"{role}/{name}": path
            for role, order in orders.items()
            for name, path in _files(order, folder / role).items()
        }
        (folder / "out").mkdir()
        execute(task, ensure_image(task.image, console.threads), files, folder / "out", console)
        return from_json(read_json(folder / "out" / INSPECTION_FILE), Inspection, "No report", "Run again.")


def _files(order: LocalOrder | FetchOrder, folder: Path) -> dict[str, Path]:
    if isinstance(order, LocalOrder):
        return {name: Path(path) for name, path in order.paths.items()}
    # Imported here because the Hub's client takes time to load.
    from weightsmith.sources.remote import outline_files

    trust_on_host()
    folder.mkdir()
    return outline_files(order.params, folder)
