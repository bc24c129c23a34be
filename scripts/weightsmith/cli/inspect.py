"""`weightsmith inspect`: what a source is, from its settings and the headers of its weight files."""

from argparse import Namespace

from weightsmith.build import store
from weightsmith.build.execution import Console, Task
from weightsmith.build.inspection import MODULE, inspect_source
from weightsmith.build.locations import cache_folder
from weightsmith.build.survey import survey_source

THREADS = 2


def run(arguments: Namespace) -> int:
    survey = survey_source(arguments.source, {"base": arguments.base} if arguments.base else {}, lock=False)
    orders = {role: given.order for role, given in survey.inputs.items()}
    with store.in_use(), (cache_folder() / "inspect.log").open("w", encoding="utf-8") as log:
        report = inspect_source(orders, Task(MODULE), survey.reader_image, Console("inspect", log, THREADS))
    origins = {role: order["origin"] for role, order in orders.items()}
    addresses = {role: origin["uri"] for role, origin in origins.items() if isinstance(origin.get("uri"), str)}
    for name, value in (addresses | report["facts"]).items():
        print(f"{name + ':':<15}{value}")
    notes = [note for part in (*origins.values(), report) for note in part["notes"]]
    print("\nrepairs and inferences:")
    print("\n".join(f"  {note['kind']}: {note['text']}" for note in notes) or "  none")
    print("\ntargets:")
    for targets, route in report["targets"].items():
        print(f"  {targets}: {route}")
    return 0
