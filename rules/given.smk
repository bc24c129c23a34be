# Needs somebody's files, and the source that they claim. Makes an assessment or an audit of them, and never a result.

from weightsmith.host.plan.given import assessment_path
from weightsmith.host.plan.orders import filed
from weightsmith.targets.gguf.kinds import LOSSLESS


def given_of(wildcards):
    return plan.given[wildcards.model]


# Snakemake prefers a rule whose output has no wildcard, so this one is taken and not the format's converter.
for number, (given_model, given) in enumerate(plan.given.items(), 1):

    rule:
        """Takes somebody's files in by their digests, in the place of the artifact that would have been built."""
        name:
            f"take_files_{number}"
        output:
            given.manifest,
        log:
            f"logs/{given_model}/take.log",
        priority: 2
        localrule: True
        threads: 1
        resources:
            mem_mb=200,
        params:
            order=filed(given.taking),
            inputs=by_role,
        shell:
            JOB


rule assess_files:
    """Joins the verdicts on somebody's files and their figures, as eval.json does for a result."""
    input:
        unpack(lambda wildcards: given_of(wildcards).parts),
    output:
        assessment_path(),
    log:
        "logs/{model}/assess.log",
    wildcard_constraints:
        model=one_of(plan.given),
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=lambda wildcards: filed(given_of(wildcards).assessing),
        inputs=by_role,
    shell:
        RELEASE_JOB


# Their file may hold the layers for multi-token prediction, which ours leaves out by default.
use rule map_gguf_tensors as map_tensors_to_audit with:
    output:
        work("audit/map"),
    log:
        "logs/{model}/audit-map.log",
    params:
        order=orders.step(
            wiring.by_route("gguf", LOSSLESS, native="targets.gguf.map_native", upstream="targets.gguf.map_upstream"),
            {"mtp": True},
        ),


rule audit_gguf:
    """Lists all that differs between somebody's GGUF file and the source that it claims."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        artifact=lambda wildcards: given_of(wildcards).manifest,
        map=work("audit/map"),
    output:
        work("audit"),
    log:
        "logs/{model}/audit.log",
    wildcard_constraints:
        model=one_of(plan.given),
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.gguf.audit"),
        inputs=by_role,
    shell:
        JOB
