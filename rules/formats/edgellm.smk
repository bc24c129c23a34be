# Needs the canonical checkpoint. Makes what TensorRT Edge-LLM builds from, and its verdict.

from weightsmith.targets.edgellm.support import GROUP


def export_params(wildcards):
    """Returns the conversion's parameters with the size of the groups, which a hand-off is later checked for."""
    groups = {"group_size": GROUP} if wildcards.kind == "int4" else {}
    return wiring.conversion("edgellm")(wildcards) | groups


rule export_edgellm:
    """Runs Edge-LLM's own exporter on the language model, with any calibrated codes."""
    input:
        image=image("edgellm"),
        checkpoint=work("checkpoint"),
        quantized=wiring.quantized("edgellm"),
    output:
        work("edgellm-{kind}/artifact"),
    log:
        "logs/{model}/edgellm-{kind}/export.log",
    threads: 16
    resources:
        **needs(plan, 3000, times_size=3),
    params:
        order=orders.step("engines.edgellm_export", export_params),
        inputs=by_role,
    shell:
        JOB


rule judge_edgellm:
    """Finds the source's weights in the export, and runs its graph on the CPU."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work("edgellm-{kind}/artifact"),
        quantized=wiring.quantized("edgellm"),
    output:
        work("edgellm-{kind}/verdict"),
    log:
        "logs/{model}/edgellm-{kind}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.edgellm.judge"),
        inputs=by_role,
    shell:
        JOB
