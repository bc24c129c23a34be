# Checks the config and makes the plan.
#
# A rule that runs a step names it in its `order`. The names of its inputs are their roles: the step runs in `image`,
# only waits for those in `after`, and sees each other one as in/<role>/. A role that is given [] is absent.

import shlex
import sys

from weightsmith.host.locations import WORK, image, work
from weightsmith.host.plan.orders import Orders
from weightsmith.host.plan.resources import needs
from weightsmith.host.plan.wiring import Wiring, one_of
from weightsmith.host.snakemake.internals import Snakemake
from weightsmith.host.snakemake.workflow import prepare
from weightsmith.host.steps.roles import by_role
from weightsmith.host.terminal.narrator import Narrator

this_run, narrator = Snakemake(workflow), Narrator()
plan = prepare(config, this_run, narrator)
orders, wiring = Orders(plan), Wiring(plan)

# Python would print a traceback for a Ctrl-C during its own start. A job that misses one then hears of it from the ledger.
START = f"trap '' INT; exec {shlex.quote(sys.executable)} -m weightsmith.host.start"
ARGUMENTS = "{params.order:q} --threads {threads} --log {log:q} --output {output[0]:q} --inputs {params.inputs:q}"
JOB = f"{START} weightsmith.host.steps.jobs {ARGUMENTS}"
RELEASE_JOB = f"{START} weightsmith.release.jobs {ARGUMENTS}"


wildcard_constraints:
    model=one_of(plan.models),
