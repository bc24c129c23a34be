# Needs the canonical checkpoint and an artifact. Has both answer an exam, and scores the user's tasks.

from weightsmith.evaluate.checks.budgets import TASK_BUDGETS
from weightsmith.records.scores import EXAMS


wildcard_constraints:
    exam=one_of(EXAMS),


def replies_to(exam):
    """Returns an input function for a target's replies. The target `hf` is the source, and has none of its own."""
    return lambda wildcards: (
        [] if wildcards.target == "hf" else work(f"{wildcards.target}/{exam}_replies", wildcards.model)
    )


rule prepare_task_prompts:
    """Writes the prompt of each of the user's tasks as token ids."""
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


rule answer_as_artifact:
    """Has an artifact answer an exam's prompts in its format's runtime."""
    input:
        image=runtime_image,
        programs=runtime_programs,
        artifact=artifact_of,
        checkpoint=source_checkpoint,
        exam=lambda wildcards: work("{target}/reading" if is_compared(wildcards) else "{exam}/exam"),
    output:
        work("{target}/{exam}_replies"),
    log:
        "logs/{model}/{target}/{exam}-answer.log",
    wildcard_constraints:
        target="(?!engine-)[^/]+",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 4000, times_size=2, minutes_a_gb=60),
        gpu=gpus_to_measure_on,
    params:
        order=orders.step(lambda wildcards: runtime_of(wildcards).answering_step, and_gpu()),
        inputs=by_role,
    shell:
        JOB


# The source is the target `hf`.
use rule answer_as_artifact as answer_as_source with:
    input:
        image=image_for(gpus_for_reference, "answer_as_source"),
        artifact=work("checkpoint"),
        checkpoint=work("checkpoint"),
        exam=work("{exam}/exam"),
        after=wiring.sizes_first,
    output:
        work("{exam}/source_replies"),
    log:
        "logs/{model}/{exam}/source.log",
    resources:
        **needs(plan, 4000, times_size=0.5, minutes_a_gb=60),
        gpu=gpus_for_reference,
    params:
        order=orders.step(RUNTIMES["reference"].answering_step),


rule grade_tasks:
    """Scores the artifact's answers and the source's, and holds them to the user's budgets."""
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
