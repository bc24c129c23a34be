# Needs the canonical checkpoint. Makes what TensorRT Edge-LLM builds from, and its verdict.

from weightsmith.engines.builders import EDGELLM_EXPORT


rule export_edgellm:
    input:
        image=image("edgellm"),
        checkpoint=work("checkpoint"),
    output:
        work(f"{EDGELLM_EXPORT}/artifact"),
    log:
        f"logs/{{model}}/{EDGELLM_EXPORT}/export.log",
    threads: 16
    resources:
        **needs(plan, 3000, times_size=3),
    params:
        order=lambda wildcards: plan.order_step("engines.edgellm_export", "edgellm", plan[wildcards].text_only),
    shell:
        JOB


rule judge_edgellm:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work(f"{EDGELLM_EXPORT}/artifact"),
    output:
        work(f"{EDGELLM_EXPORT}/verdict"),
    log:
        f"logs/{{model}}/{EDGELLM_EXPORT}/judge.log",
    threads: 1
    resources:
        **needs(plan, 2000),
    params:
        order=plan.order_step("evaluate.edgellm.judge", "reference"),
    shell:
        JOB
