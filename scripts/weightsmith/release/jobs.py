"""The program of the rules that write results, hand-offs and the report: `python -m weightsmith.release.jobs`.

These jobs are local, so they also fill the shared cache, which a compute node may not reach.
"""

from pathlib import Path

from msgspec import structs

from weightsmith.base.errors import UserError, listing
from weightsmith.host.files import save_record
from weightsmith.host.ownership import made_in
from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.ledger import Status
from weightsmith.host.steps.request import Jobs, Request, serve
from weightsmith.host.steps.roles import load_manifests
from weightsmith.host.store import shared
from weightsmith.host.store.manifest import Manifest, joint_history
from weightsmith.host.store.privacy import shareable_steps
from weightsmith.records.orders import AssessOrder, FindOrder, HandoffOrder, ReleaseOrder, ReportOrder
from weightsmith.records.steps import GIVEN_ROLE
from weightsmith.release.pages.report import write_report
from weightsmith.release.results.evaluation import evaluation
from weightsmith.release.results.handoff import write_handoff
from weightsmith.release.results.result import release
from weightsmith.targets.formats import artifact_named


def release_result(order: ReleaseOrder, request: Request) -> Status:
    """Fills a result's folder, and shares the steps that led to it."""
    inputs = _own_manifests(request)
    result = release(order, inputs)
    shared.upload(shareable_steps(inputs.values()))
    structs.replace(result, run=ledger.run_name(), plan_digest=order.plan_digest).save(request.output)
    return "done"


def hand_off(order: HandoffOrder, request: Request) -> Status:
    """Fills a hand-off's folder, and shares the steps that led to it."""
    manifests = _own_manifests(request)
    _, steps = joint_history(manifests.values())
    structs.replace(write_handoff(order, manifests), steps=steps, plan_digest=order.plan_digest).save(request.output)
    shared.upload(shareable_steps(manifests.values()))
    return "done"


def assess(order: AssessOrder, request: Request) -> Status:
    """Writes what eval.json would say of somebody's files. Nothing goes into results/ or the shared cache."""
    save_record(
        request.output, evaluation(order.target, artifact_named(order.portable), load_manifests(request.inputs), [])
    )
    return "done"


def _own_manifests(request: Request) -> dict[str, Manifest]:
    """Refuses what an earlier run in this folder has made of somebody's files, should Snakemake still offer it."""
    manifests = load_manifests(request.inputs)
    if any(GIVEN_ROLE in manifest.sources for manifest in manifests.values()):
        raise UserError(
            "This artifact is somebody's files from an earlier run, and was not built here. Run again with --forceall."
        )
    return manifests


def find_in_result(order: FindOrder, request: Request) -> Status:
    """Refuses a path that its result does not have, and names those that it has."""
    if order.refusal:
        raise UserError(order.refusal)
    if not Path(order.path).exists():
        name, files = Path(order.path).relative_to(order.folder), sorted(made_in(Path(order.folder)))
        raise UserError(f"{order.folder} has no {name}. Ask for the folder, or for one of {listing(files, most=30)}.")
    request.output.touch()
    return "done"


def report(order: ReportOrder, request: Request) -> Status:
    """Writes the report from what is on disk. The order only makes it run again when the code changes."""
    write_report()
    return "done"


JOBS: Jobs = {
    ReleaseOrder: release_result,
    AssessOrder: assess,
    HandoffOrder: hand_off,
    FindOrder: find_in_result,
    ReportOrder: report,
}


def main() -> None:
    """Does the job that the command line asks for, and exits."""
    serve(JOBS)


if __name__ == "__main__":
    main()
