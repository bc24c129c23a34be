# Needs an artifact and the reference. Measures its quality, speed and sample answers in its format's runtime.

from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.plan.planned_model import artifact_manifest
from weightsmith.targets.formats import ARTIFACTS, FORMATS, artifact_named


def runtime_of(wildcards):
    return RUNTIMES[artifact_named(wildcards.target).format.runtime]


def runtime_image(wildcards):
    return image(runtime_of(wildcards).image)


def artifact_of(wildcards):
    return work(artifact_manifest(artifact_named(wildcards.target)), wildcards.model)


def verdict_first(wildcards):
    """Returns the verdict that must have passed. Somebody's files can also be measured without one."""
    given = plan.given.get(wildcards.model)
    return [] if given and not given.is_verified else work(f"{wildcards.target}/verdict", wildcards.model)


def quality_params(wildcards):
    """Returns what else the quality's step needs to know. One that decodes the weights gives the sample answers too."""
    if wiring.model(wildcards).survey.embeds:
        return {"embeds": True}
    return {} if runtime_of(wildcards).is_timed else {"with_samples": True}


# Rules for each format, such as measure_gguf and run_gguf, since their runtimes need different resources.
for format_name, format_ in FORMATS.items():
    targets_of_format = one_of_targets(name for name, each in ARTIFACTS.items() if each.format is format_)

    rule:
        """Measures an artifact's quality once its judge has passed it, and holds the figures to the user's budgets."""
        name:
            f"measure_{format_name}"
        input:
            image=runtime_image,
            artifact=artifact_of,
            checkpoint=work("checkpoint"),
            reference=work("reference"),
            after=verdict_first,
        output:
            work("{target}/measured"),
        log:
            "logs/{model}/{target}/measure.log",
        wildcard_constraints:
            target=targets_of_format,
        threads: threads_for_matmuls(plan)
        resources:
            **needs(plan, 4000, times_size=2, minutes_a_gb=15),
        params:
            order=orders.judge(lambda wildcards: runtime_of(wildcards).measuring_step, quality_params),
            inputs=by_role,
        shell:
            JOB

    if RUNTIMES[format_.runtime].is_timed:

        rule:
            """Measures an artifact's speed. It takes all cores, so that no other job runs meanwhile."""
            name:
                f"run_{format_name}"
            input:
                image=runtime_image,
                artifact=artifact_of,
                checkpoint=work("checkpoint"),
                after=verdict_first,
            output:
                work("{target}/timed"),
            log:
                "logs/{model}/{target}/speed.log",
            wildcard_constraints:
                target=targets_of_format,
            threads: all_cores(plan)
            resources:
                **needs(plan, 4000, times_size=2),
                background=all_background(plan),
            params:
                order=orders.step(lambda wildcards: runtime_of(wildcards).timing_step, {"measures": "speed"}),
                inputs=by_role,
            shell:
                JOB


rule answer_samples:
    """Has an artifact answer the sample questions that the source has answered."""
    input:
        image=runtime_image,
        artifact=artifact_of,
        checkpoint=work("checkpoint"),
        reference=short_reference,
        after=verdict_first,
    output:
        work("{target}/samples"),
    log:
        "logs/{model}/{target}/samples.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=2),
    params:
        order=orders.step(lambda wildcards: runtime_of(wildcards).sampling_step, {"measures": "samples"}),
        inputs=by_role,
    shell:
        JOB
