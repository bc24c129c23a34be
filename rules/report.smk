# Needs the results. Makes results/report.html, and its table as JSON and CSV.

from weightsmith.host.ownership import report_paths


rule write_report:
    """Writes the report on all that is in results/ and handoff/."""
    input:
        after=result_paths.reported,
    output:
        [report(str(path), category="Results") for path in report_paths().values()],
    log:
        "logs/report.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=500,
    params:
        order=orders.report,
        inputs=by_role,
    shell:
        RELEASE_JOB
