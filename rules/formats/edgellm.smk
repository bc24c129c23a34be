# Needs the canonical checkpoint. Makes what TensorRT Edge-LLM builds from, and its verdict.


rule export_edgellm:
    input:
        image=image("edgellm"),
        checkpoint=work("checkpoint"),
    output:
        work("edgellm-fp16/artifact"),
    log:
        "logs/{model}/edgellm-fp16/export.log",
    threads: 16
    resources:
        **needs(plan, 3000, times_size=3),
    params:
        order=orders.step("engines.edgellm_export", wiring.options("normalize", "text_only")),
    shell:
        JOB


rule judge_edgellm:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work("edgellm-fp16/artifact"),
    output:
        work("edgellm-fp16/verdict"),
    log:
        "logs/{model}/edgellm-fp16/judge.log",
    threads: 1
    resources:
        **needs(plan, 2000),
    params:
        order=orders.step("evaluate.edgellm.judge"),
    shell:
        JOB
