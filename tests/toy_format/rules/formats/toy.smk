# Needs the canonical checkpoint. Makes toy files and their verdicts.


rule convert_toy:
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
    output:
        work("toy-{kind}/artifact"),
    log:
        "logs/{model}/toy-{kind}/convert.log",
    threads: 4
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.toy.convert", wiring.conversion("toy")),
        inputs=by_role,
    shell:
        JOB


rule judge_toy:
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        artifact=work("toy-{kind}/artifact"),
    output:
        work("toy-{kind}/verdict"),
    log:
        "logs/{model}/toy-{kind}/judge.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("evaluate.toy.judge"),
        inputs=by_role,
    shell:
        JOB
