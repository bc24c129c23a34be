# Needs the canonical checkpoint, and for the gate its reference. Makes vLLM's folders and their verdicts.


rule convert_vllm:
    """Writes a compressed-tensors folder, with any calibrated codes."""
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        quantized=wiring.quantized("vllm"),
    output:
        work("vllm-{kind}/artifact"),
    log:
        "logs/{model}/vllm-{kind}/convert.log",
    threads: threads_by_size(plan, least=4)
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.vllm.convert", wiring.conversion("vllm")),
        inputs=by_role,
    shell:
        JOB


rule judge_vllm:
    """Decodes the folder with compressed-tensors, and holds it against the source."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=short_reference,
        artifact=work("vllm-{kind}/artifact"),
        quantized=wiring.quantized("vllm"),
    output:
        work("vllm-{kind}/verdict"),
    log:
        "logs/{model}/vllm-{kind}/judge.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.vllm.judge"),
        inputs=by_role,
    shell:
        JOB
