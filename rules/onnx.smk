# Needs the canonical checkpoint, and for the gate its reference. Makes ONNX folders and their verdicts.


def onnx_gate_step(step, wildcards):
    return f"evaluate.onnx.{step}" + "_upstream" * plan[wildcards].goes_upstream("onnx", wildcards.kind)


rule convert_onnx:
    input:
        image=lambda wildcards: plan.conversion_image(wildcards, "onnx", wildcards.kind, "onnx"),
        checkpoint=work("checkpoint"),
    output:
        work("onnx-{kind}/artifact"),
    log:
        "logs/{model}/onnx-{kind}/convert.log",
    threads: 4
    resources:
        **needs(plan, 1000, upstream=5),
    params:
        order=lambda wildcards: plan.order_conversion(wildcards, "onnx", wildcards.kind, "onnx"),
    shell:
        JOB


rule run_onnx:
    input:
        image=image("onnx"),
        artifact=work("onnx-{kind}/artifact"),
        reference=work("reference"),
    output:
        work("onnx-{kind}/observed"),
    log:
        "logs/{model}/onnx-{kind}/run.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=4),
    params:
        order=lambda wildcards: plan.order_step(onnx_gate_step("observe", wildcards), "onnx"),
    shell:
        JOB


rule judge_onnx:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work("onnx-{kind}/artifact"),
        observed=work("onnx-{kind}/observed"),
        exact=lambda wildcards: plan[wildcards].exact_parts("onnx", wildcards.kind),
    output:
        work("onnx-{kind}/verdict"),
    log:
        "logs/{model}/onnx-{kind}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=lambda wildcards: plan.order_step(
            onnx_gate_step("judge", wildcards), "reference", plan[wildcards].budgets
        ),
    shell:
        JOB
