"""The end of a Snakemake run, whether or not it has failed."""

from contextlib import suppress
from pathlib import Path

from weightsmith.host.locations import REPORTS
from weightsmith.host.plan.plan import Plan
from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.internals import cancel_timers
from weightsmith.release.report import write_report
from weightsmith.release.summary import summary


def conclude(plan: Plan) -> None:
    cancel_timers()
    events, not_made = ledger.close_run()
    made = {pair: path not in not_made and Path(path).exists() for pair, path in plan.results().items()}
    # Its job has waited in vain for a result that failed.
    if str(REPORTS["html"]) in not_made:
        # What has failed the run, such as a full disk, may fail this too, and the summary says more.
        with suppress(OSError):
            write_report()
    print(summary(made, plan.deferred(), events), flush=True)
