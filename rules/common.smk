# Checks the config and makes the plan.
#
# A rule that runs a step names it in its `order`. The names of its inputs are their roles: the step runs in `image`,
# only waits for those in `after`, and sees each other one as in/<role>/. A role that is given [] is absent.

import shlex
import sys

from weightsmith.host.locations import WORK, found_marker, image, work
from weightsmith.host.plan.orders import Orders
from weightsmith.host.plan.resources import (
    BACKGROUND_JOBS,
    MOST_THREADS,
    all_background,
    all_cores,
    beside_others,
    in_background,
    is_small,
    needs,
    threads_by_size,
    threads_for_gaps,
    threads_for_matmuls,
)
from weightsmith.host.plan.wiring import Wiring, one_of, one_of_targets
from weightsmith.host.snakemake.result_paths import ResultPaths
from weightsmith.host.snakemake.run import Hooks, Run
from weightsmith.host.steps.job_server import CLIENT
from weightsmith.host.steps.roles import by_role
from weightsmith.release.results.conclusion import conclude, outdate_results

this_run = Run.of(workflow, config, Hooks(before=outdate_results, after=conclude))
plan = this_run.plan
orders, wiring, result_paths = Orders(plan), Wiring(plan), ResultPaths(this_run)
workflow.register_resource("background", BACKGROUND_JOBS)

# Python would print a traceback for a Ctrl-C during its own start. A job that misses one then hears of it from the ledger.
START = f"trap '' INT; exec {shlex.quote(sys.executable)} -IS {shlex.quote(str(CLIENT))}"
ARGUMENTS = "{params.order:q} --threads {threads} --log {log:q} --output {output[0]:q} --inputs {params.inputs:q}"
JOB = f"{START} weightsmith.host.steps.jobs {ARGUMENTS}"
RELEASE_JOB = f"{START} weightsmith.release.jobs {ARGUMENTS}"


wildcard_constraints:
    model=one_of(plan.models),
