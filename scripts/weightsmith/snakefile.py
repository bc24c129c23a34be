"""Where the workflow is, in a clone or an installed package, for a user's `module` or `include:`."""

from weightsmith.host.locations import WORKFLOW

SNAKEFILE = str(WORKFLOW / "Snakefile")
