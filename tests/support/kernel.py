"""The quantiser's compiled search kernel, for the tests that call a step without Snakemake."""

from functools import cache

from support import oracles
from weightsmith.host.images.recipes import recipe
from weightsmith.host.locations import PACKAGE
from weightsmith.host.store.code import read_module
from weightsmith.host.store.digests import value_digest

MODULE = "weightsmith.quantize.compile"
SCRIPT = f"import sys, {MODULE} as step; step.run(step.Job({{}}, 1, output=step.Path(sys.argv[1])))"


@cache
def kernel_folder():
    """Returns the folder with the libraries, which a step gets as the role `kernel`. Each source is compiled once."""
    name = f"kernel-{value_digest([read_module(MODULE).digest, recipe('gcc').digest])[:16]}"
    with oracles.made_once(name) as draft:
        if draft:
            oracles.python("-B", "-c", SCRIPT, draft, path=PACKAGE.parent, image="gcc")
    return oracles.DOWNLOADS / name
