# Needs a source and its checkpoint. Makes the reference, and the verdict on the checkpoint.


rule compute_reference:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        text=lambda wildcards: plan[wildcards].optional("text"),
    output:
        work("reference"),
    log:
        "logs/{model}/reference.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2, upstream=3),
    params:
        order=lambda wildcards: plan.order_step(
            "evaluate.reference", "reference", plan[wildcards].chosen("eval", "tokens")
        ),
    shell:
        JOB


rule judge_checkpoint:
    input:
        image=image("reference"),
        source=work("source"),
        base=lambda wildcards: plan[wildcards].optional("base"),
        observed=lambda wildcards: [work("source/observed")] if plan[wildcards].is_of_kind("gguf") else [],
        checkpoint=work("checkpoint"),
        reference=work("reference"),
    output:
        work("source_verdict"),
    log:
        "logs/{model}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=1, upstream=2),
    params:
        order=lambda wildcards: plan.order_step("evaluate.source.judge", "reference", plan[wildcards].reading_options),
    shell:
        JOB
