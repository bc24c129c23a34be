# Needs an artifact and its verdicts. Makes results/<name>/<target>/.


rule release:
    """Replaces the result's folder with the checked artifact, its card and its records, whole or not at all."""
    input:
        unpack(wiring.release_inputs),
        after=result_paths.unless_finished,
    output:
        f"{WORK}/models/{{pair}}/result.json",
    log:
        "logs/{pair}/release.log",
    wildcard_constraints:
        pair=wiring.pairs(refused=False),
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=orders.release,
        inputs=by_role,
    shell:
        RELEASE_JOB


rule refuse:
    """Fails with what planning found wrong, as a job, so that the other models go on."""
    output:
        f"{WORK}/models/{{pair}}/result.json",
    log:
        "logs/{pair}/plan.log",
    wildcard_constraints:
        pair=wiring.pairs(refused=True),
    priority: 3
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=orders.refusal,
        inputs=by_role,
    shell:
        JOB


rule offer_result:
    """Offers results/<name>/<target>, and any path in it, to other rules and to the command line.

    The path is this rule's `log`, which Snakemake counts among a rule's products just like an `output`. But it deletes
    an output before its job, after a failure and for --delete-all-output, and writes a timestamp into it. That would
    lose the earlier result and the user's files in it. The log of a rule with no command is left alone.
    """
    input:
        result_paths.evidence,
    log:
        "{path}",
    wildcard_constraints:
        path=result_paths.pattern(),


rule find_in_result:
    """Fails unless the finished result has the path that was asked for."""
    input:
        after=result_paths.manifest,
    output:
        found_marker("{path}"),
    log:
        "logs/{path}.log",
    wildcard_constraints:
        path=result_paths.pattern(),
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=result_paths.order,
        inputs=by_role,
    shell:
        RELEASE_JOB
