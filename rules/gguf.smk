# Needs the canonical checkpoint. Makes GGUF files.

from weightsmith.targets.gguf.kinds import LOSSLESS, NATIVE, QUANTIZED


rule convert_gguf:
    input:
        image=lambda wildcards: plan.conversion_image(wildcards, "gguf", wildcards.kind, "convert"),
        checkpoint=work("checkpoint"),
    output:
        work("gguf-{kind}/artifact"),
    log:
        "logs/{model}/gguf-{kind}/convert.log",
    wildcard_constraints:
        kind=one_of([*NATIVE, LOSSLESS]),
    threads: 4
    resources:
        **needs(plan, 1000, upstream=1),
    params:
        order=lambda wildcards: plan.order_conversion(wildcards, "gguf", wildcards.kind, "convert"),
    shell:
        JOB


rule measure_imatrix:
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        calibration=work("calibration"),
    output:
        work("imatrix"),
    log:
        "logs/{model}/imatrix.log",
    threads: 16
    resources:
        **needs(plan, 3000, times_size=1, minutes_a_gb=15),
    params:
        order=plan.order_step("targets.gguf.imatrix", "llamacpp"),
    shell:
        JOB


rule quantize_gguf:
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        imatrix=lambda wildcards: [work("imatrix")] if plan[wildcards].optional("calibration") else [],
    output:
        work("gguf-{kind}/artifact"),
    log:
        "logs/{model}/gguf-{kind}/quantize.log",
    wildcard_constraints:
        kind=one_of(QUANTIZED),
    threads: 16
    resources:
        **needs(plan, 3000, times_size=1, minutes_a_gb=15),
    params:
        order=lambda wildcards: plan.order_step("targets.gguf.quantize", "llamacpp", {"kind": wildcards.kind}),
    shell:
        JOB
