# Needs a portable artifact that has passed the gate. Makes an engine for one GPU, and its verdict.

from weightsmith.engines.builders import BUILDERS, ENGINE_TARGETS, LLAMACPP
from weightsmith.engines.llamacpp.layout import SOURCE_ROLE
from weightsmith.host.plan.cross import CROSS_PROGRAMS, compiling_params, cross_image
from weightsmith.host.plan.draft import DRAFT_TARGET, draft_name
from weightsmith.host.plan.plan import image_key
from weightsmith.host.steps.execution import PROBING_IMAGE
from weightsmith.model.gguf.drafting import DRAFT_ROLE
from weightsmith.targets.formats import ARTIFACTS

PORTABLES = {each.name for builder in BUILDERS.values() for each in builder.portables.values()}
GGUFS = {each.name for each in LLAMACPP.portables.values()}


wildcard_constraints:
    engine=one_of_targets(ENGINE_TARGETS),
    portable=one_of(PORTABLES - GGUFS),
    gguf=one_of_targets(GGUFS),


def portable_format(wildcards):
    """Returns the parameter that says how the artifact's weights are decoded."""
    return {"format": ARTIFACTS[wildcards.portable].format.name}


def before_building(wildcards):
    """Returns the verdicts that must pass first, and the image that is used to test whether containers can start."""
    verdicts = wiring.model(wildcards).portable_parts(wildcards.engine, "source_verdict", "verdict", "measured")
    return [*verdicts.values(), image(PROBING_IMAGE)]


def gpus_to_build(wildcards):
    """Returns 1 where the builder times its kernels on the GPU, and else 0."""
    return int(wiring.model(wildcards).engines[wildcards.engine].builds_on_gpu)


def gpus_to_run(wildcards):
    """Returns 1 unless a CPU runs the engine."""
    engine = wiring.model(wildcards).engines[wildcards.engine]
    return int(engine.runs_on_gpu and engine.is_run)


def image_of_gate(wildcards):
    """Returns the image in which llama.cpp runs a model's GGUF files on the GPU. It is the same for all."""
    return image(image_key(next(iter(wiring.model(wildcards).on_gpu.values()))))


rule expect_engine:
    """Computes the logits that an engine of this artifact must give, so that its device needs no PyTorch."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=wiring.reference_of_engines,
        artifact=work("{portable}/artifact"),
    output:
        work("{portable}/expectation"),
    log:
        "logs/{model}/{portable}/expect.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.engine.expect", portable_format),
        inputs=by_role,
    shell:
        JOB


use rule expect_engine as expect_llamacpp_engine with:
    input:
        image=wiring.llamacpp_image,
        reference=wiring.reference_of_engines,
        artifact=work("{gguf}/artifact"),
    output:
        work("{gguf}/expectation"),
    log:
        "logs/{model}/{gguf}/expect.log",
    resources:
        **needs(plan, 4000, times_size=1),
    params:
        order=orders.step("evaluate.engine.expect_llamacpp"),


# Computes the probabilities that a bundle holds its board against.
use rule expect_llamacpp_engine as measure_known_answers with:
    input:
        image=image("llamacpp"),
        artifact=work("{gguf}/artifact"),
    output:
        work("{gguf}/known"),
    log:
        "logs/{model}/{gguf}/known.log",
    params:
        order=orders.step("evaluate.engine.known_answers"),


rule take_draft:
    """Takes the small model that has been built to draft for this one."""
    input:
        artifact=lambda wildcards: work(f"{DRAFT_TARGET.name}/artifact", draft_name(wildcards.model)),
    output:
        work(DRAFT_ROLE),
    log:
        "logs/{model}/draft.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=orders.draft,
        inputs=by_role,
    shell:
        JOB


rule take_llamacpp_source:
    """Puts llama.cpp's locked source into the store."""
    output:
        work(SOURCE_ROLE),
    log:
        "logs/{model}/llamacpp-source.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=orders.llamacpp_source,
        inputs=by_role,
    shell:
        JOB


rule compile_llamacpp:
    """Compiles llama.cpp for the device, once for all models."""
    input:
        image=wiring.engine_image,
        after=image(PROBING_IMAGE),
        llamacpp_source=work(SOURCE_ROLE),
    output:
        work("{engine}/programs"),
    log:
        "logs/{model}/{engine}/compile.log",
    threads: all_cores(plan)
    resources:
        **needs(plan, 16000, least_minutes=120),
    params:
        order=orders.step("engines.llamacpp.compile", wiring.compiling),
        inputs=by_role,
    shell:
        JOB


# The same for the gate of GGUF files. An engine for this GPU has the same step, so they share one build.
use rule compile_llamacpp as compile_llamacpp_for_gate with:
    input:
        image=image_of_gate,
        after=image(PROBING_IMAGE),
        llamacpp_source=work(SOURCE_ROLE),
    output:
        work("gguf/programs"),
    log:
        "logs/{model}/gguf/compile.log",


# The same on a PC for a Jetson.
use rule compile_llamacpp as cross_compile_llamacpp with:
    input:
        image=lambda wildcards: image(cross_image(wiring.board(wildcards))),
        after=image(PROBING_IMAGE),
        llamacpp_source=work(SOURCE_ROLE),
    output:
        work(CROSS_PROGRAMS),
    log:
        "logs/{model}/cross/compile.log",
    params:
        order=orders.step(
            "engines.llamacpp.compile", lambda wildcards: compiling_params(wiring.board(wildcards), is_cross=True)
        ),


rule build_engine:
    """Builds an engine for the device, once its portable artifact has passed the gate."""
    input:
        image=wiring.engine_image,
        after=before_building,
        programs=wiring.engine_programs,
        artifact=wiring.portable_part("artifact"),
        draft=wiring.portable_part(DRAFT_ROLE),
        checkpoint=wiring.portable_part("checkpoint"),
    output:
        work("{engine}/engine"),
    log:
        "logs/{model}/{engine}/build.log",
    threads: 16
    resources:
        **needs(plan, 6000, times_size=3, minutes_a_gb=15),
        gpu=gpus_to_build,
    params:
        order=orders.engine_build,
        inputs=by_role,
    shell:
        JOB


rule run_engine:
    """Runs the engine on its device, and keeps its logits, answers and speed. No other job runs meanwhile."""
    input:
        image=wiring.running_image,
        after=image(PROBING_IMAGE),
        programs=wiring.running_programs,
        engine=work("{engine}/engine"),
        reference=wiring.portable_part("reference"),
        expectation=wiring.portable_part("expectation"),
    output:
        work("{engine}/engine_run"),
    log:
        "logs/{model}/{engine}/run.log",
    threads: all_cores(plan)
    resources:
        **needs(plan, 6000, times_size=2),
        gpu=gpus_to_run,
        background=all_background(plan),
        used_threads=lambda wildcards, threads: min(threads, MOST_THREADS),
    params:
        order=orders.engine_run,
        inputs=by_role,
    shell:
        JOB + " --threads {resources.used_threads}"


# Has the engine answer the user's tasks, where its builder does that.
use rule run_engine as answer_as_engine with:
    input:
        image=wiring.engine_image,
        after=[image(PROBING_IMAGE), work("{engine}/engine_verdict")],
        engine=work("{engine}/engine"),
        exam=work("tasks/exam"),
    output:
        work("{engine}/tasks_replies"),
    log:
        "logs/{model}/{engine}/tasks-answer.log",


rule judge_engine:
    """Holds what the engine gave against what it must give, and against the user's budgets."""
    input:
        image=image("convert"),
        engine=work("{engine}/engine"),
        engine_run=work("{engine}/engine_run"),
        reference=wiring.portable_part("reference"),
        expectation=wiring.portable_part("expectation"),
    output:
        work("{engine}/engine_verdict"),
    log:
        "logs/{model}/{engine}/judge.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.judge("evaluate.engine.judge"),
        inputs=by_role,
    shell:
        JOB
