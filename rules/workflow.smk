# All the rules, in the order in which a model passes them.

from weightsmith.targets.formats import FORMATS


include: "common.smk"
include: "images.smk"
include: "sources.smk"
include: "reference.smk"
include: "quantize.smk"
include: "kernel.smk"


for format_name in FORMATS:

    include: f"formats/{format_name}.smk"


include: "measure.smk"
include: "exams.smk"
include: "lm_eval.smk"
include: "compare.smk"
include: "engines.smk"
include: "given.smk"
include: "handoff.smk"
include: "release.smk"
include: "report.smk"


rule all:
    """Asks for every result that the config names, and for the report."""
    name:
        this_run.name_of_all
    default_target: True
    input:
        results=result_paths.folders(),
        compared=plan.comparison.manifests,
        report=result_paths.report,


this_run.end_reading()
