# Needs the canonical checkpoint. Makes a calibration text and its sensitivities once, and each target's codes.

from weightsmith.quantize.options import TEXT_ROLE
from weightsmith.targets.gguf.kinds import AUTO


def has_users_text(wildcards):
    return TEXT_ROLE in wiring.model(wildcards).survey.inputs


def evaluation_text(wildcards):
    """Returns the evaluation text where there is a user's calibration text, which is searched for it."""
    return wiring.if_given("text")(wildcards) if has_users_text(wildcards) else []


def gpus_to_measure(wildcards, rulename):
    choice = wiring.model(wildcards).options.quantize.device
    return int(has_gpu(wildcards, rulename) if choice == "auto" else choice == "cuda")


def gpus_to_write(wildcards, rulename):
    return 0 if has_users_text(wildcards) else gpus_to_measure(wildcards, rulename)


def size_check(wildcards):
    """Returns the check of the size where only gguf-auto needs the text, so that a refusal comes before the work."""
    model = wiring.model(wildcards)
    is_for_auto_alone = all(each.kind == AUTO for each in model.artifacts if model.is_calibrated(each))
    return wiring.size_check(wildcards) if is_for_auto_alone else []


rule write_text_to_calibrate_on:
    """Takes the start of the user's calibration text, or has the model write one."""
    input:
        image=image_for(gpus_to_write, "write_text_to_calibrate_on"),
        checkpoint=work("checkpoint"),
        quantize_text=wiring.if_given(TEXT_ROLE),
        text=evaluation_text,
        after=size_check,
    output:
        work("quantize/calibration"),
    log:
        "logs/{model}/quantize/text.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 3000, times_size=0.2, minutes_a_gb=20),
        gpu=gpus_to_write,
    params:
        order=orders.step("quantize.text", wiring.options("quantize", "tokens")),
        inputs=by_role,
    shell:
        JOB


rule measure_sensitivity:
    """Sends gradients back through the model, to find which tokens and which outputs matter to its predictions."""
    input:
        image=image_for(gpus_to_measure, "measure_sensitivity"),
        checkpoint=work("checkpoint"),
        calibration=work("quantize/calibration"),
    output:
        work("quantize/sensitivity"),
    log:
        "logs/{model}/quantize/sensitivity.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 4000, times_size=0.3, minutes_a_gb=20),
        gpu=gpus_to_measure,
    params:
        order=orders.step("quantize.sensitivity"),
        inputs=by_role,
    shell:
        JOB


rule round_weights:
    """Rounds the matrices onto a target's grid, each on the inputs that it gets from those rounded before it."""
    input:
        image=image_for(gpus_to_measure, "round_weights"),
        checkpoint=work("checkpoint"),
        calibration=work("quantize/calibration"),
        sensitivity=work("quantize/sensitivity"),
        kernel=work("quantize/kernel"),
    output:
        work("{target}/quantized"),
    log:
        "logs/{model}/{target}/round.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 4000, times_size=0.5, minutes_a_gb=30),
        gpu=gpus_to_measure,
    params:
        order=orders.step("quantize.round", wiring.scheme),
        inputs=by_role,
    shell:
        JOB
