# Needs an artifact and its verdicts. Makes results/<name>/<target>/.


rule release:
    input:
        unpack(wiring.release_inputs),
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
