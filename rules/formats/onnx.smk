# Needs the canonical checkpoint, and for the gate its reference. Makes ONNX folders and their verdicts.

from weightsmith.targets.onnx.options import computes_in_float32


def reference_for_onnx(wildcards):
    """Returns the short reference, unless only a whole window would show a fault in the rotations.

    The builder's frequencies can't be read from its graph, and near the start float16's rounding hides small angles.
    """
    model, target = wiring.model(wildcards), wiring.target("onnx", wildcards)
    is_enough = model.route(target) == "native" and computes_in_float32(target.kind, model.options.of(target.format))
    return work("short/reference" if is_enough else "reference", wildcards.model)


def exact_onnx_params(wildcards):
    """Returns the parameters of a float32 graph for the gate's CPU, whose 16-bit matrices stay so on disk."""
    return {"kind": "fp32", "provider": "cpu", "for_the_gate": True} | wiring.options("normalize", "text_only")(
        wildcards
    )


rule convert_onnx:
    """Writes an ONNX folder, with our own writer or with GenAI's builder."""
    input:
        image=wiring.by_route("onnx", native=image("onnx"), upstream=image("upstream")),
        checkpoint=work("checkpoint"),
        quantized=wiring.quantized("onnx"),
    output:
        work("onnx-{kind}/artifact"),
    log:
        "logs/{model}/onnx-{kind}/convert.log",
    threads: threads_by_size(plan, least=4)
    resources:
        **needs(plan, 1000, upstream=5),
    params:
        order=orders.step(
            wiring.by_route("onnx", native="targets.onnx.convert", upstream="targets.onnx.upstream"),
            wiring.conversion("onnx"),
        ),
        inputs=by_role,
    shell:
        JOB


rule observe_onnx:
    """Runs the folder in ONNX Runtime, and keeps the token ids and logits that its judge needs."""
    input:
        image=image("onnx"),
        artifact=work("onnx-{kind}/artifact"),
        reference=reference_for_onnx,
    output:
        work("onnx-{kind}/observed"),
    log:
        "logs/{model}/onnx-{kind}/run.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=4),
    params:
        order=orders.step(
            wiring.by_route("onnx", native="evaluate.onnx.observe", upstream="evaluate.onnx.observe_upstream")
        ),
        inputs=by_role,
    shell:
        JOB


rule judge_onnx:
    """Checks that the folder is the source in another form."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=reference_for_onnx,
        artifact=work("onnx-{kind}/artifact"),
        observed=work("onnx-{kind}/observed"),
        exact=wiring.by_route("onnx", native=[], upstream=work("onnx/exact")),
        exact_observed=wiring.by_route("onnx", native=[], upstream=work("onnx/exact_observed")),
        quantized=wiring.quantized("onnx"),
    output:
        work("onnx-{kind}/verdict"),
    log:
        "logs/{model}/onnx-{kind}/judge.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step(
            wiring.by_route("onnx", native="evaluate.onnx.judge", upstream="evaluate.onnx.judge_upstream")
        ),
        inputs=by_role,
    shell:
        JOB


# An upstream converter's float32, and its run.
use rule convert_onnx as convert_exact_onnx with:
    input:
        image=image("upstream"),
        checkpoint=work("checkpoint"),
    output:
        work("onnx/exact"),
    log:
        "logs/{model}/onnx/convert.log",
    params:
        order=orders.step("targets.onnx.upstream", exact_onnx_params),


use rule observe_onnx as observe_exact_onnx with:
    input:
        image=image("onnx"),
        exact=work("onnx/exact"),
        reference=work("reference"),
    output:
        work("onnx/exact_observed"),
    log:
        "logs/{model}/onnx/run.log",
    params:
        order=orders.step("evaluate.onnx.observe_upstream"),
