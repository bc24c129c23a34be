"""Clears what an earlier run has left in the working folder, and what has gone missing since."""

import atexit
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from msgspec import structs

from weightsmith.host.files import is_held, load_record, mutex
from weightsmith.host.images.images import find_image
from weightsmith.host.locations import DRAFTS, RUNS, WORK, image
from weightsmith.host.ownership import report_paths
from weightsmith.host.plan.orders import Orders
from weightsmith.host.plan.plan import Plan
from weightsmith.host.snakemake import internals
from weightsmith.host.snakemake.cache_use import promise_manifests
from weightsmith.host.store.manifest import Manifest, find_manifest
from weightsmith.records.images import ImageMarker

BUSY = "Waiting for another run in this folder to end. To run both at once, start this one in another folder."


@cache
def enter_folder(*, dry_run: bool) -> bool:
    """Holds the working folder until this process ends, however it does, and clears what a killed run has left.

    A dry run does not wait for its turn. Returns whether this process has the folder.
    """
    if dry_run and is_held(WORK / "in-use.lock"):
        return False
    held = ExitStack()
    held.enter_context(mutex(WORK / "in-use.lock", waiting=BUSY))
    atexit.register(held.close)
    reports = report_paths().values()
    internals.remove_incomplete_outputs(lambda output: output.is_relative_to(WORK) or output in reports)
    for folder in (DRAFTS, RUNS):
        shutil.rmtree(folder, ignore_errors=True)
    internals.unlock_files_below(WORK)
    return True


def forget_what_is_gone(plan: Plan) -> dict[Path, Manifest]:
    """Removes the markers and manifests whose files are missing or damaged, since Snakemake sees only those.

    What the others name is promised to this run. Returns the manifests that are left.
    """
    for key, wanted in plan.images.items():
        marker = Path(image(key))
        is_readable = load_record(marker, ImageMarker) is not None
        if marker.exists() and not (is_readable and key in plan.recipes and find_image(wanted)):
            marker.unlink()
    folders = {
        folder: {path: find_manifest(path) for path in folder.rglob("*.json")}
        for folder in (WORK / "models" / name for name in plan.models)
    }
    promise_manifests(filter(None, (each for manifests in folders.values() for each in manifests.values())))
    for folder, manifests in folders.items():
        _forget_manifests(folder, manifests)
    return {path: each for found in folders.values() for path, each in found.items() if each and path.exists()}


def forget_what_has_changed(plan: Plan) -> None:
    """Drops the manifests that may be stale, for a run whose --rerun-triggers would hide a new source or option.

    The store still has the steps that have not changed.
    """
    current, orders = set(), Orders(plan)
    for (name, target), path in plan.outputs().items():
        manifest = find_manifest(Path(path))
        if manifest and manifest.plan_digest == orders.plan_digest(name, target):
            current.add(Path(path))
    for name in plan.models:
        for stale in set((WORK / "models" / name).rglob("*.json")) - current:
            stale.unlink()


def _without_users_files(manifest: Manifest) -> Manifest:
    stored = {name: digest for name, digest in manifest.stand_ins.items() if name not in manifest.outside}
    return structs.replace(manifest, stand_ins=stored)


def _forget_manifests(folder: Path, manifests: Mapping[Path, Manifest | None]) -> None:
    damaged = False
    for path, manifest in manifests.items():
        # A user's own files are hashed by their job, when their fingerprints have changed.
        if manifest and manifest.outside and not manifest.stand_ins and path.stem != "result":
            continue
        if manifest and manifest.stand_ins:
            manifest = _without_users_files(manifest)
        changed = manifest.changed_files() if manifest else []
        if manifest is None or changed:
            path.unlink()
            damaged |= manifest is None or any(manifest.path(file).exists() for file in changed)
    # What the cache has dropped is rebuilt when it is needed, but damage is mended at once.
    if damaged:
        for path in folder.glob("*/result.json"):
            path.unlink()
