# Needs the canonical checkpoint, and for the gate its reference. Makes MLC folders and their verdicts.


rule convert_mlc:
    """Writes MLC's weight shards and its chat config."""
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        quantized=wiring.quantized("mlc"),
    output:
        work("mlc-{kind}/artifact"),
    log:
        "logs/{model}/mlc-{kind}/convert.log",
    threads: threads_by_size(plan, least=4)
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.mlc.convert", wiring.conversion("mlc")),
        inputs=by_role,
    shell:
        JOB


rule judge_mlc:
    """Reads the folder back by MLC's rules, and holds it against the source."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=short_reference,
        artifact=work("mlc-{kind}/artifact"),
        quantized=wiring.quantized("mlc"),
    output:
        work("mlc-{kind}/verdict"),
    log:
        "logs/{model}/mlc-{kind}/judge.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.mlc.judge", wiring.options("mlc", "conv_template")),
        inputs=by_role,
    shell:
        JOB
