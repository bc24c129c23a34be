# Needs the canonical checkpoint and an artifact. Has both answer an exam, and scores the user's tasks.

from weightsmith.evaluate.checks.budgets import TASK_BUDGETS
from weightsmith.records.scores import EXAMS
from weightsmith.targets.formats import ARTIFACTS

# The image and the step of each format whose runtime needs no GPU. transformers stands in for the others.
RUNTIMES = {"gguf": ("llamacpp", "evaluate.llamacpp.sit"), "onnx": ("onnx", "evaluate.onnx.sit")}


wildcard_constraints:
    exam=one_of(EXAMS),


def runtime_of(wildcards):
    return RUNTIMES.get(ARTIFACTS[wildcards.target].format.name, ("reference", "evaluate.reference.sit"))


def sitting_params(wildcards):
    target = ARTIFACTS[wildcards.target]
    return {"format": target.format.name, "route": wiring.model(wildcards).route(target)}


def replies_to(exam):
    """The checkpoint is the source, and so has none of its own."""
    return lambda wildcards: (
        [] if wildcards.target == "hf" else work(f"{wildcards.target}/{exam}_replies", wildcards.model)
    )


rule pose_tasks:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        tasks=work("tasks"),
    output:
        work("tasks/exam"),
    log:
        "logs/{model}/tasks/pose.log",
    threads: 1
    resources:
        **needs(plan, 1500),
    params:
        order=orders.step("evaluate.tasks.pose"),
        inputs=by_role,
    shell:
        JOB


rule answer_as_source:
    input:
        image=image_for(gpus_for_reference, "answer_as_source"),
        checkpoint=work("checkpoint"),
        exam=work("{exam}/exam"),
    output:
        work("{exam}/source_replies"),
    log:
        "logs/{model}/{exam}/source.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.5, minutes_a_gb=60),
        gpu=gpus_for_reference,
    params:
        order=orders.step("evaluate.reference.sit"),
        inputs=by_role,
    shell:
        JOB


rule answer_as_artifact:
    input:
        image=lambda wildcards: image(runtime_of(wildcards)[0]),
        checkpoint=work("checkpoint"),
        artifact=work("{target}/artifact"),
        exam=work("{exam}/exam"),
    output:
        work("{target}/{exam}_replies"),
    log:
        "logs/{model}/{target}/{exam}-answer.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=2, minutes_a_gb=60),
    params:
        order=orders.step(lambda wildcards: runtime_of(wildcards)[1], sitting_params),
        inputs=by_role,
    shell:
        JOB


rule grade_tasks:
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        tasks=work("tasks"),
        exam=work("tasks/exam"),
        source_replies=work("tasks/source_replies"),
        replies=replies_to("tasks"),
    output:
        work("{target}/tasks_verdict"),
    log:
        "logs/{model}/{target}/tasks-grade.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.judge("evaluate.tasks.grade", budgets=TASK_BUDGETS),
        inputs=by_role,
    shell:
        JOB
