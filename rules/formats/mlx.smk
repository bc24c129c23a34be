# Needs the canonical checkpoint, and for the gate its reference. Makes folders for mlx-lm and their verdicts.


rule convert_mlx:
    """Writes a folder for mlx-lm, with any calibrated codes."""
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        quantized=wiring.quantized("mlx"),
    output:
        work("mlx-{kind}/artifact"),
    log:
        "logs/{model}/mlx-{kind}/convert.log",
    threads: threads_by_size(plan, least=4)
    resources:
        **needs(plan, 2000),
    params:
        order=orders.step("targets.mlx.convert", wiring.conversion("mlx")),
        inputs=by_role,
    shell:
        JOB


rule observe_mlx:
    """Runs a sample in mlx-lm, and keeps the token ids, prompts and logits that its judge needs."""
    input:
        image=image("mlx"),
        artifact=work("mlx-{kind}/artifact"),
        reference=short_reference,
    output:
        work("mlx-{kind}/observed"),
    log:
        "logs/{model}/mlx-{kind}/run.log",
    threads: 1
    resources:
        **needs(plan, 2000, times_size=1, minutes_a_gb=5),
    params:
        order=orders.step("evaluate.mlx.observe"),
        inputs=by_role,
    shell:
        JOB


rule judge_mlx:
    """Checks that the folder is the source in another form, and that mlx-lm computes it so."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=short_reference,
        artifact=work("mlx-{kind}/artifact"),
        observed=work("mlx-{kind}/observed"),
        quantized=wiring.quantized("mlx"),
    output:
        work("mlx-{kind}/verdict"),
    log:
        "logs/{model}/mlx-{kind}/judge.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step("evaluate.mlx.judge"),
        inputs=by_role,
    shell:
        JOB
