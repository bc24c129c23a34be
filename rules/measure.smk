# Needs an artifact and the reference. Measures its quality, speed and sample answers in its format's runtime.

from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.config.fit import TRIALS
from weightsmith.host.plan.plan import image_key
from weightsmith.host.plan.planned_model import artifact_manifest
from weightsmith.targets.formats import ARTIFACTS, FORMATS, artifact_named
from weightsmith.targets.gguf.kinds import split_size
from weightsmith.targets.hf.format import HF

source_checkpoint = wiring.of_source(work("checkpoint"))


def runtime_of(wildcards):
    """A compared file's target is the bare name of its format."""
    return RUNTIMES[FORMATS[wildcards.target.partition("-")[0]].runtime]


def is_compared(wildcards):
    return wildcards.model in plan.comparison.files


def gpus_to_measure_on(wildcards):
    """Returns 1 where llama.cpp runs the job's artifact on the GPU, and else 0."""
    return int(wildcards.target in wiring.model(wildcards).on_gpu)


def runtime_image(wildcards):
    return image(image_key(wiring.model(wildcards).on_gpu.get(wildcards.target, runtime_of(wildcards).image)))


def runtime_programs(wildcards):
    """Returns the llama.cpp that has been compiled for the GPU, where the artifact runs there."""
    return work("gguf/programs", wildcards.model) if gpus_to_measure_on(wildcards) else []


def and_gpu(params=None):
    """Returns a function for a step's parameters, which also name any GPU that it runs on."""

    def all_params(wildcards):
        own = params(wildcards) if callable(params) else params or {}
        return own | ({"gpu": plan.site.gpu.name} if gpus_to_measure_on(wildcards) else {})

    return all_params


def artifact_of(wildcards):
    if is_compared(wildcards) and wildcards.target != HF.name:
        return work("source", wildcards.model)
    return work(artifact_manifest(artifact_named(wildcards.target)), wildcards.model)


def verdict_first(wildcards):
    """Returns the verdict that must have passed. Somebody's files, and a size that is only tried, may have none."""
    if is_compared(wildcards):
        return work(f"{wildcards.target}/reading", wildcards.model)
    given = plan.given.get(wildcards.model)
    if (given and not given.is_verified) or split_size(wildcards.target)[1] in TRIALS:
        return []
    return work(f"{wildcards.target}/verdict", wildcards.model)


def verdict_before_quality(wildcards):
    """Returns the same, or nothing for a small GGUF that we have made, whose judges would leave cores idle."""
    is_own = not is_compared(wildcards) and wildcards.model not in plan.given
    if is_own and runtime_of(wildcards).name == "llamacpp" and is_small(plan, wildcards):
        return []
    return verdict_first(wildcards)


def quality_params(wildcards):
    """Returns what else the quality's step needs to know. One that decodes the weights gives the sample answers too."""
    if wiring.embeds(wildcards):
        return {"embeds": True}
    return {} if runtime_of(wildcards).is_timed else {"with_samples": True}


# Rules for each format, such as measure_gguf and run_gguf, since their runtimes need different resources.
for format_name, format_ in FORMATS.items():
    targets_of_format = one_of_targets(
        [format_name, *(each.name for each in ARTIFACTS.values() if each.format is format_)]
    )

    rule:
        """Measures an artifact's quality, and holds the figures to the user's budgets."""
        name:
            f"measure_{format_name}"
        input:
            image=runtime_image,
            programs=runtime_programs,
            artifact=artifact_of,
            checkpoint=source_checkpoint,
            reference=wiring.of_source(work("reference")),
            after=verdict_before_quality,
        output:
            work("{target}/measured"),
        log:
            "logs/{model}/{target}/measure.log",
        wildcard_constraints:
            target=targets_of_format,
        threads: threads_for_matmuls(plan)
        resources:
            **needs(plan, 4000, times_size=2, minutes_a_gb=15),
            gpu=gpus_to_measure_on,
        params:
            order=orders.judge(lambda wildcards: runtime_of(wildcards).measuring_step, and_gpu(quality_params)),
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
                programs=runtime_programs,
                artifact=artifact_of,
                checkpoint=source_checkpoint,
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
                gpu=gpus_to_measure_on,
            params:
                order=orders.step(lambda wildcards: runtime_of(wildcards).timing_step, and_gpu({"measures": "speed"})),
                inputs=by_role,
            shell:
                JOB


rule answer_samples:
    """Has an artifact give greedy answers to the prompts that the source has answered."""
    input:
        image=runtime_image,
        programs=runtime_programs,
        artifact=artifact_of,
        checkpoint=source_checkpoint,
        reference=wiring.of_source(short_reference),
        after=verdict_first,
    output:
        work("{target}/samples"),
    log:
        "logs/{model}/{target}/samples.log",
    threads: threads_for_gaps(plan, 5 * 10**8, at_any_size=True)
    resources:
        **needs(plan, 4000, times_size=2),
        background=in_background,
        gpu=gpus_to_measure_on,
    params:
        order=orders.step(lambda wildcards: runtime_of(wildcards).sampling_step, and_gpu({"measures": "samples"})),
        inputs=by_role,
    shell:
        JOB


rule measure_long_context:
    """Measures an artifact's KL divergence by position in one long text."""
    input:
        image=runtime_image,
        programs=runtime_programs,
        artifact=artifact_of,
        checkpoint=source_checkpoint,
        reference=wiring.of_source(work("long/reference")),
        after=verdict_first,
    output:
        work("{target}/long_context"),
    log:
        "logs/{model}/{target}/long-context.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 8000, times_size=2, minutes_a_gb=60),
        gpu=gpus_to_measure_on,
    params:
        order=orders.step(
            lambda wildcards: runtime_of(wildcards).long_context_step, and_gpu({"measures": "long_context"})
        ),
        inputs=by_role,
    shell:
        JOB
