"""`weightsmith inspect`: what a source is, from its settings and the headers of its weight files."""

from argparse import Namespace

from weightsmith.base.errors import readable_size
from weightsmith.host.locations import cache_folder
from weightsmith.host.plan.survey import survey_source
from weightsmith.host.steps.execution import Console, Task
from weightsmith.host.steps.inspection import inspect_source
from weightsmith.host.steps.table import INSPECTION_STEP, program_of
from weightsmith.host.store.access import run_in_cache
from weightsmith.sources.options import NormalizeOptions

THREADS = 2
SIZES_A_LINE = 3


def run(arguments: Namespace) -> int:
    """Prints what the source is and what it can become, without reading its weights."""
    survey = survey_source(arguments.source, NormalizeOptions(base=arguments.base), pin=False)
    task = Task(program_of(INSPECTION_STEP), survey.reader_image)
    orders = {role: given.order for role, given in survey.inputs.items()}
    with run_in_cache(), (cache_folder() / "inspect.log").open("w", encoding="utf-8") as log:
        report = inspect_source(orders, task, Console("inspect", log, THREADS))
    origins = {role: order.origin for role, order in orders.items()}
    addresses = {role: origin.uri for role, origin in origins.items() if isinstance(origin.uri, str)}
    for name, value in (addresses | report.facts).items():
        print(f"{name + ':':<15}{value}")
    notes = [*(note for origin in origins.values() for note in origin.notes), *report.notes]
    print("\nrepairs and inferences:")
    print("\n".join(f"  {note.kind}: {note.text}" for note in notes) or "  none")
    print("\ntargets:")
    for targets, route in report.targets.items():
        print(f"  {targets}: {route}")
        sizes = sorted(report.sizes.get(targets, {}).items(), key=lambda pair: -pair[1])
        cells = [f"{kind:<14}{readable_size(size):>9}" for kind, size in sizes]
        for start in range(0, len(cells), SIZES_A_LINE):
            print("", *cells[start : start + SIZES_A_LINE], sep="    ")
    print("\nThe sizes are predictions, for the default options.")
    return 0
