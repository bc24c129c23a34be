# Checks the config and makes the plan.
#
# A rule that runs a step has the step's image as its first input, and names the step in its `order`.
# The step sees each other input under the stem of that input's manifest.

import shlex
import sys

from weightsmith.host.locations import WORK, image, work
from weightsmith.host.plan.orders import Orders
from weightsmith.host.plan.resources import needs
from weightsmith.host.plan.wiring import Wiring, one_of
from weightsmith.host.snakemake.internals import Snakemake
from weightsmith.host.snakemake.workflow import prepare
from weightsmith.host.terminal.narrator import Narrator

this_run, narrator = Snakemake(workflow), Narrator()
plan = prepare(config, this_run, narrator)
orders, wiring = Orders(plan), Wiring(plan)

# Python would print a traceback for a Ctrl-C during its own start. A job that misses one then hears of it from the ledger.
START = f"trap '' INT; exec {shlex.quote(sys.executable)} -m weightsmith.host.start"
ARGUMENTS = "{params.order:q} --threads {threads} --log {log:q} --output {output[0]:q}"
JOB = f"{START} weightsmith.host.steps.jobs {ARGUMENTS} --inputs {{input:q}}"
REPORT_JOB = f"{START} weightsmith.release.jobs {ARGUMENTS}"
RELEASE_JOB = REPORT_JOB + " --inputs {input:q}"


wildcard_constraints:
    model=one_of(plan.models),
