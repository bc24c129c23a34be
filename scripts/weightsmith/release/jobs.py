"""The program of the rules that write results, hand-offs and the report: `python -m weightsmith.release.jobs`.

These jobs are local, so they also fill the shared cache, which a compute node may not reach.
"""

from msgspec import structs

from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.ledger import Status
from weightsmith.host.steps.request import Jobs, Request, serve
from weightsmith.host.steps.roles import load_manifests
from weightsmith.host.store import shared
from weightsmith.host.store.privacy import shareable_steps
from weightsmith.records.orders import HandoffOrder, ReleaseOrder, ReportOrder
from weightsmith.release.pages.report import write_report
from weightsmith.release.results.handoff import write_handoff
from weightsmith.release.results.result import release


def release_result(order: ReleaseOrder, request: Request) -> Status:
    inputs = load_manifests(request.inputs)
    result = release(order, inputs)
    shared.upload(shareable_steps(inputs.values()))
    structs.replace(result, run=ledger.run_name()).save(request.output)
    return "done"


def hand_off(order: HandoffOrder, request: Request) -> Status:
    manifests = load_manifests(request.inputs)
    write_handoff(order, manifests).save(request.output)
    shared.upload(shareable_steps(manifests.values()))
    return "done"


def report(order: ReportOrder, request: Request) -> Status:
    write_report()
    return "done"


JOBS: Jobs = {ReleaseOrder: release_result, HandoffOrder: hand_off, ReportOrder: report}

if __name__ == "__main__":
    serve(JOBS)
