# Needs the lossless GGUF. Makes the quantised types: with llama-quantize, or from a plan and our codes.

from weightsmith.host.plan.inputs import PLAIN_FILE
from weightsmith.targets.gguf.kinds import AUTO, LOSSLESS, QUANTIZED


def calibration_text(wildcards):
    """Returns the text for llama-imatrix: the user's, or else the one that calibration uses."""
    given = wiring.model(wildcards).survey.inputs.get("calibration")
    if given is None:
        return work("quantize/calibration", wildcards.model)
    return work("calibration" if PLAIN_FILE in given.order.paths else "plain/calibration", wildcards.model)


def whose_text(wildcards):
    """Returns the parameter that marks a user's text, which is checked for repetition."""
    return {"is_users_text": True} if "calibration" in wiring.model(wildcards).survey.inputs else {}


def importance_matrix(wildcards):
    """Returns the importance matrix, if a text or calibration is asked for."""
    model = wiring.model(wildcards)
    is_wanted = "calibration" in model.survey.inputs or model.options.quantize.calibrates
    return [work("imatrix", wildcards.model)] if is_wanted else []


def by_rounding(*, theirs, ours):
    """Returns one of two values, by whether llama-quantize rounds the job's target or our quantiser does."""
    return lambda wildcards: ours if wiring.quantized("gguf")(wildcards) else theirs


def mix_if_auto(wildcards):
    """Returns the mix of types that has been chosen, for gguf-auto."""
    return work("gguf-{kind}/mix") if wiring.target("gguf", wildcards).kind == AUTO else []


rule map_gguf_tensors:
    """Records which of the checkpoint's weights each GGUF tensor holds, as the model's converter lays them out."""
    input:
        image=wiring.by_route("gguf", LOSSLESS, native=image("convert"), upstream=image("upstream")),
        checkpoint=work("checkpoint"),
    output:
        work("gguf/map"),
    log:
        "logs/{model}/gguf/map.log",
    threads: 1
    resources:
        **needs(plan, 1000, upstream=0.3),
    params:
        order=orders.step(
            wiring.by_route("gguf", LOSSLESS, native="targets.gguf.map_native", upstream="targets.gguf.map_upstream"),
            wiring.conversion("gguf", LOSSLESS),
        ),
        inputs=by_role,
    shell:
        JOB


rule write_calibration_text:
    """Turns the user's rows of texts and chats into the plain text that llama-imatrix reads."""
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        calibration=work("calibration"),
    output:
        work("plain/calibration"),
    log:
        "logs/{model}/calibration-text.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.gguf.calibration"),
        inputs=by_role,
    shell:
        JOB


rule measure_imatrix:
    """Measures llama.cpp's importance matrix on the calibration text."""
    input:
        image=image("llamacpp-imatrix"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        calibration=calibration_text,
    output:
        work("imatrix"),
    log:
        "logs/{model}/imatrix.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 3000, times_size=1, minutes_a_gb=15),
    params:
        order=orders.step("targets.gguf.imatrix", whose_text),
        inputs=by_role,
    shell:
        JOB


rule measure_head_noise:
    """Measures what llama.cpp's rounding of the head's inputs costs, which depends on the head's type."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        calibration=work("quantize/calibration"),
    output:
        work("gguf/head-noise"),
    log:
        "logs/{model}/gguf/head-noise.log",
    threads: 8
    resources:
        **needs(plan, 3000, times_size=0.2),
    params:
        order=orders.step("targets.gguf.head_noise"),
        inputs=by_role,
    shell:
        JOB


rule plan_gguf:
    """Gives each tensor its type: the one that llama-quantize would with an importance matrix, or that of a mix."""
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        map=work("gguf/map"),
        mix=mix_if_auto,
        head_noise=work("gguf/head-noise"),
    output:
        work("gguf-{kind}/plan"),
    log:
        "logs/{model}/gguf-{kind}/plan.log",
    wildcard_constraints:
        kind=one_of_targets([*QUANTIZED, AUTO]),
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.gguf.plan", wiring.kind),
        inputs=by_role,
    shell:
        JOB


# Rounds the matrices as the GGUF lays them out, since its converter may reorder their columns.
use rule round_weights as round_gguf_weights with:
    input:
        image=image_for(gpus_to_measure, "round_gguf_weights"),
        checkpoint=work("checkpoint"),
        calibration=work("quantize/calibration"),
        sensitivity=work("quantize/sensitivity"),
        kernel=work("quantize/kernel"),
        map=work("gguf/map"),
        plan=work("{target}/plan"),
    wildcard_constraints:
        target=one_of_targets(f"gguf-{kind}" for kind in (*QUANTIZED, AUTO)),
    params:
        order=orders.step("quantize.round"),


ruleorder: round_gguf_weights > round_weights


rule quantize_gguf:
    """Writes a quantised GGUF: with llama-quantize, or by packing our codes."""
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        imatrix=lambda wildcards: [] if wiring.quantized("gguf")(wildcards) else importance_matrix(wildcards),
        plan=by_rounding(theirs=[], ours=work("gguf-{kind}/plan")),
        quantized=wiring.quantized("gguf"),
    output:
        work("gguf-{kind}/artifact"),
    log:
        "logs/{model}/gguf-{kind}/quantize.log",
    wildcard_constraints:
        kind=one_of_targets([*QUANTIZED, AUTO]),
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 3000, times_size=1, minutes_a_gb=15),
    params:
        order=orders.step(by_rounding(theirs="targets.gguf.quantize", ours="targets.gguf.pack"), wiring.kind),
        inputs=by_role,
    shell:
        JOB
