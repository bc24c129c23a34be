# Needs an artifact and the reference. Measures the artifact's quality, size and speed in its format's runtime.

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


# One rule for each format, such as run_gguf, since their runtimes need different resources.
for format_name in FORMATS:

    rule:
        """Measures an artifact once its judge has passed it, and holds the figures to the user's budgets."""
        name:
            f"run_{format_name}"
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
            target=one_of_targets(name for name, each in ARTIFACTS.items() if each.format.name == format_name),
        threads: 16
        resources:
            **needs(plan, 4000, times_size=2, minutes_a_gb=15),
        params:
            order=orders.judge(
                lambda wildcards: runtime_of(wildcards).measuring_step,
                wiring.by_purpose(generator={}, embedder={"embeds": True}),
            ),
            inputs=by_role,
        shell:
            JOB
