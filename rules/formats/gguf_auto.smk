# Needs the lossless GGUF and the calibration text. Makes the mix of types that loses the least within a size.

from weightsmith.host.config.fit import SMALLEST, fit_params
from weightsmith.host.plan.search import CURVE
from weightsmith.model.gguf.drafting import DRAFT_ROLE, MODEL
from weightsmith.targets.gguf.kinds import AUTO, LOSSLESS


def room_params(wildcards):
    """Returns the bytes that there are, and what they must hold beside the file."""
    return wiring.model(wildcards).fit_params(wiring.target("gguf", wildcards))


def draft_in_the_room(wildcards):
    """Returns the draft model, if the device must hold one too."""
    return work(DRAFT_ROLE, wildcards.model) if room_params(wildcards).get("draft") == MODEL else []


def mix_params(wildcards):
    """Returns the same, with any mix that the config gives."""
    return room_params(wildcards) | wiring.options("quantize", "mix")(wildcards)


def losses_unless_given(wildcards):
    """Returns the measured losses, which a mix that the config gives has no use for."""
    return [] if "mix" in mix_params(wildcards) else work(f"gguf-{AUTO}/losses", wildcards.model)


def room_first(wildcards):
    """Returns the check of the size, unless that is searched for among those that can be met."""
    return [] if wiring.search_inputs(wildcards) else work("gguf-{kind}/room")


rule check_size_can_be_met:
    """Refuses a size that no mix of types can meet, before anything is measured."""
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        draft=draft_in_the_room,
    output:
        work("gguf-{kind}/room"),
    log:
        "logs/{model}/gguf-{kind}/room.log",
    wildcard_constraints:
        kind=one_of_targets([AUTO]),
    priority: 2
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.gguf.auto.room", room_params),
        inputs=by_role,
    shell:
        JOB


rule measure_losses:
    """Rounds some rows of each GGUF tensor to each type, and predicts the KL divergence that it would add."""
    input:
        image=image_for(gpus_to_measure, "measure_losses"),
        checkpoint=work("checkpoint"),
        calibration=work("quantize/calibration"),
        sensitivity=work("quantize/sensitivity"),
        kernel=work("quantize/kernel"),
        map=work("gguf/map"),
        head_noise=work("gguf/head-noise"),
        after=wiring.size_check,
    output:
        work(f"gguf-{AUTO}/losses"),
    log:
        "logs/{model}/gguf-auto/losses.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 4000, times_size=0.3, minutes_a_gb=20),
        gpu=gpus_to_measure,
    params:
        order=orders.step("targets.gguf.auto.measure"),
        inputs=by_role,
    shell:
        JOB


rule predict_kl_by_size:
    """Predicts the KL divergence of the best mix at each size, for `--fit smallest`."""
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        losses=work(f"gguf-{AUTO}/losses"),
    output:
        work(CURVE),
    log:
        "logs/{model}/gguf-auto/curve.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.gguf.auto.curve", fit_params(SMALLEST)),
        inputs=by_role,
    shell:
        JOB


rule choose_types:
    """Chooses the type of each matrix, or checks the mix that the config gives. It first picks any size that is open."""
    input:
        unpack(wiring.search_inputs),
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        draft=draft_in_the_room,
        losses=losses_unless_given,
        after=room_first,
    output:
        work("gguf-{kind}/mix"),
    log:
        "logs/{model}/gguf-{kind}/choose.log",
    wildcard_constraints:
        kind=one_of_targets([AUTO]),
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.mix("targets.gguf.auto.choose", mix_params),
        inputs=by_role,
    shell:
        JOB
