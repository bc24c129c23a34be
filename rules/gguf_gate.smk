# Needs a GGUF file and the reference. Runs it in llama.cpp, and makes its verdict.


rule run_gguf:
    input:
        image=image("llamacpp"),
        artifact=work("gguf-{kind}/artifact"),
        reference=work("reference"),
    output:
        work("gguf-{kind}/observed"),
    log:
        "logs/{model}/gguf-{kind}/run.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=1, upstream=1, minutes_a_gb=15),
    params:
        order=plan.order_step("evaluate.llamacpp.observe", "llamacpp"),
    shell:
        JOB


use rule run_gguf as run_gguf_source with:
    input:
        image=image("llamacpp"),
        source=work("source"),
        reference=work("reference"),
    output:
        work("source/observed"),
    log:
        "logs/{model}/source/run.log",


rule judge_gguf:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work("gguf-{kind}/artifact"),
        observed=work("gguf-{kind}/observed"),
        exact=lambda wildcards: plan[wildcards].exact_parts("gguf", wildcards.kind),
    output:
        work("gguf-{kind}/verdict"),
    log:
        "logs/{model}/gguf-{kind}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=lambda wildcards: plan.order_step("evaluate.gguf.judge", "reference", plan[wildcards].budgets),
    shell:
        JOB
