"""`weightsmith targets`: what can be built."""

from argparse import Namespace

from tabulate import tabulate

from weightsmith.engines.builders import BUILDERS, LLAMACPP
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.gguf.kinds import AUTO

FOOTNOTE = (
    "`bits` is the least that a weight takes on disk. `weightsmith inspect SOURCE` predicts each size for your model.\n"
    "If in doubt, start with gguf-q4_k_m, or with engine-llamacpp-q4_k_m on a Jetson."
)


def run(arguments: Namespace) -> int:
    """Prints a table of the artifacts, and one of the engines."""
    artifacts = [
        (
            name,
            RUNTIMES[target.format.runtime].title,
            "by --fit" if target.kind == AUTO else f"{target.traits.bits:.3g}",
            "yes" if target.traits.calibrated else "",
        )
        for name, target in ARTIFACTS.items()
        if target.traits.offered
    ]
    engines = [
        (f"engine-{name}-*", builder.title, "any GGUF type" if builder is LLAMACPP else ", ".join(builder.portables))
        for name, builder in BUILDERS.items()
    ]
    engines.append(("engine-*", "picked for the device", ", ".join(LLAMACPP.own_precisions)))
    print(tabulate(artifacts, ("target", "runtime", "bits", "--calibrate helps"), disable_numparse=True), end="\n\n")
    print(tabulate(engines, ("engine", "runtime", "* is one of")), FOOTNOTE, sep="\n\n")
    return 0
