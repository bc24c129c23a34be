# Needs the canonical checkpoint, and for the gate its reference. Makes TensorRT-LLM checkpoints and their verdicts.


rule convert_trtllm:
    """Writes the checkpoint that trtllm-build takes, one file for each rank."""
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        quantized=wiring.quantized("trtllm"),
    output:
        work("trtllm-{kind}/artifact"),
    log:
        "logs/{model}/trtllm-{kind}/convert.log",
    threads: threads_by_size(plan, least=4)
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.trtllm.convert", wiring.conversion("trtllm")),
        inputs=by_role,
    shell:
        JOB


rule judge_trtllm:
    """Reads the checkpoint back by TensorRT-LLM's rules, and holds it against the source."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=short_reference,
        artifact=work("trtllm-{kind}/artifact"),
        quantized=wiring.quantized("trtllm"),
    output:
        work("trtllm-{kind}/verdict"),
    log:
        "logs/{model}/trtllm-{kind}/judge.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.trtllm.judge"),
        inputs=by_role,
    shell:
        JOB
