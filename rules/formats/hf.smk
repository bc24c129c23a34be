# Needs a source. Makes the canonical checkpoint, and its verdict.


def reader_image(wildcards):
    return image(wiring.model(wildcards).survey.reader_image)


def reading_params(wildcards):
    return wiring.model(wildcards).reading_params


def source_in_llamacpp(wildcards):
    return [work("source/observed")] if wiring.model(wildcards).source_kind == "gguf" else []


rule normalize:
    input:
        image=reader_image,
        source=work("source"),
        base=wiring.if_given("base"),
    output:
        work("checkpoint"),
    log:
        "logs/{model}/normalize.log",
    priority: 2
    threads: 4
    resources:
        **needs(plan, 1500),
    params:
        order=orders.step("sources.normalize", reading_params),
        inputs=by_role,
    shell:
        JOB


rule judge_checkpoint:
    input:
        image=image("reference"),
        source=work("source"),
        base=wiring.if_given("base"),
        observed=source_in_llamacpp,
        checkpoint=work("checkpoint"),
        reference=work("reference"),
    output:
        work("source_verdict"),
    log:
        "logs/{model}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=1),
    params:
        order=orders.step("evaluate.source.judge", reading_params),
        inputs=by_role,
    shell:
        JOB
