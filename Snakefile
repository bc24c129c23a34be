# The rules are in rules/workflow.smk. They are read as a module, so that a workflow which includes this file shares
# no variable, wildcard constraint or container with them.

from snakemake.utils import min_version

min_version("9.0")


module _weightsmith:
    snakefile:
        "rules/workflow.smk"
    config:
        config


use rule * from _weightsmith
