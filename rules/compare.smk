# Needs a file that is being compared, and any source. Reads the file, and marks its answers. measure.smk does the rest.

from weightsmith.host.plan.compared import SOURCE_MARKS
from weightsmith.targets.gguf.format import GGUF


def by_reader(*, gguf, folder):
    return lambda wildcards: gguf if wildcards.target == GGUF.name else folder


rule read_compared_file:
    """Refuses a file that is damaged or of another model. Notes how its tokenizer, template and stop ids differ."""
    input:
        image=by_reader(gguf=image("llamacpp"), folder=image("reference")),
        artifact=artifact_of,
        files=by_reader(gguf=[], folder=work("source")),
        checkpoint=source_checkpoint,
        reference=wiring.of_source(short_reference),
        tasks=wiring.if_given("tasks"),
    output:
        work("{target}/reading"),
    log:
        "logs/{model}/{target}/read.log",
    priority: 1
    threads: 1
    resources:
        **needs(plan, 2000),
    params:
        order=orders.step(by_reader(gguf="evaluate.compared.gguf", folder="evaluate.compared.folder")),
        inputs=by_role,
    shell:
        JOB


rule mark_compared_answers:
    """Marks a compared file's answers to the user's tasks, as its own tokenizer spells them."""
    input:
        image=image("convert"),
        tasks=work("tasks"),
        exam=work("{target}/reading"),
        tokenizer=work("{target}/reading"),
        replies=work("{target}/tasks_replies"),
    output:
        work("{target}/marks"),
    log:
        "logs/{model}/{target}/tasks-mark.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("evaluate.tasks.mark"),
        inputs=by_role,
    shell:
        JOB


use rule mark_compared_answers as mark_source_answers with:
    input:
        image=image("convert"),
        tasks=work("tasks"),
        exam=work("tasks/exam"),
        tokenizer=work("checkpoint"),
        replies=work("tasks/source_replies"),
    output:
        work(SOURCE_MARKS),
    log:
        "logs/{model}/tasks/source-mark.log",
