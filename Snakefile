from snakemake.utils import min_version

from weightsmith.host.snakemake.workflow import announce
from weightsmith.release.results.conclusion import conclude, outdate_planned_results
from weightsmith.targets.formats import FORMATS

min_version("9.0")


include: "rules/common.smk"
include: "rules/images.smk"
include: "rules/sources.smk"
include: "rules/reference.smk"
include: "rules/quantize.smk"


for format_name in FORMATS:

    include: f"rules/formats/{format_name}.smk"


include: "rules/exams.smk"
include: "rules/lm_eval.smk"
include: "rules/engines.smk"
include: "rules/handoff.smk"
include: "rules/release.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        plan.results().values(),
        rules.write_report.output,


onstart:
    announce(plan, this_run, narrator)
    outdate_planned_results(plan, this_run)


onsuccess:
    conclude(plan, narrator)


onerror:
    conclude(plan, narrator)
