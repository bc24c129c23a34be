"""A run's use of the cache: room to start in, what its jobs are promised, and the limit at its end."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from weightsmith.base.disk import require_space
from weightsmith.base.errors import UserError
from weightsmith.host.disk_faults import LEAST_FREE_BYTES, explained, with_room
from weightsmith.host.locations import WORK, cache_folder
from weightsmith.host.plan.orders import Orders
from weightsmith.host.plan.plan import Plan
from weightsmith.host.store import store
from weightsmith.host.store.limit import chosen_limit
from weightsmith.host.store.manifest import Manifest, find_manifest
from weightsmith.host.store.promises import promise_inputs, withdraw_promises
from weightsmith.records.steps import FETCH_STEP


def require_room_to_start(*, dry_run: bool) -> None:
    """Refuses a working folder with no room for a run's own records, unless the cache can make some."""
    if dry_run:
        require_space(Path(), LEAST_FREE_BYTES)
        return
    # A cache that stays full still serves what it has.
    with suppress(UserError, OSError):
        with_room(lambda: require_space(cache_folder(), LEAST_FREE_BYTES), _say)
    require_space(Path(), LEAST_FREE_BYTES)


def promise_manifests(manifests: Iterable[Manifest]) -> None:
    """Keeps these manifests' files, and the steps that a result would upload, in the place of any promised before."""
    promise_inputs({name for each in manifests for name in (*each.present.values(), *(s.key for s in each.steps))})


def use_inputs(paths: Iterable[str], *, are_all: bool) -> None:
    """Notes that jobs will read these files. If they `are_all`, the rest of the working folder's steps may go."""
    ours = (path for path in map(Path, paths) if path.is_relative_to(WORK / "models"))
    manifests = list(filter(None, map(find_manifest, ours)))
    if are_all:
        promise_manifests(manifests)
    # A checkpoint's tensors lie in its download.
    downloads = {step.key for each in manifests for step in each.steps if step.step == FETCH_STEP}
    for key in downloads | {each.steps[-1].key for each in manifests if each.steps}:
        store.note_use(key)


def results_without_steps(plan: Plan, manifests: Mapping[Path, Manifest]) -> set[str]:
    """Returns the manifests of the results that are as the plan wants them, and of which the store has lost a step."""
    orders, found = Orders(plan), set()
    for (name, target), path in plan.outputs().items():
        manifest = manifests.get(Path(path))
        has_lost_a_step = manifest and not all(store.record_path(step.key).exists() for step in manifest.steps)
        if manifest and has_lost_a_step and manifest.plan_digest == orders.plan_digest(name, target):
            found.add(path)
    return found


def trim_after_run(*, has_failed: bool) -> None:
    """Brings the cache within its limit. A run that has failed keeps its own steps and packages, to go on from."""
    # Imported here because a run with nothing to do drops nothing.
    from weightsmith.host.store.trimming import keep_within_limit

    try:
        # The default limit is a guess, and must not cost a large model the steps that its next target needs.
        if not has_failed and chosen_limit() is not None:
            withdraw_promises()
        _say(keep_within_limit(drops_packages=not has_failed))
    except (UserError, OSError) as error:
        _say(f"warning: {explained(error)}")


def _say(line: str) -> None:
    if line:
        print(line, file=sys.stderr, flush=True)
