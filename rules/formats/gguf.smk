# Needs the canonical checkpoint, and for the gate its reference. Makes GGUF files and their verdicts.

from weightsmith.targets.gguf.kinds import LOSSLESS, NATIVE


include: "gguf_quantize.smk"
include: "gguf_auto.smk"


def map_if_needed(wildcards):
    """Returns the tensor map for upstream's lossless file, since it tells which matrices 16 bits hold exactly."""
    if wildcards.kind != LOSSLESS:
        return []
    return wiring.by_route("gguf", native=[], upstream=work("gguf/map"))(wildcards)


rule convert_gguf:
    """Writes a GGUF in floats or q8_0, or the lossless one from which llama-quantize makes the other types."""
    input:
        image=wiring.by_route("gguf", native=image("convert"), upstream=image("upstream")),
        checkpoint=work("checkpoint"),
        map=map_if_needed,
    output:
        work("gguf-{kind}/artifact"),
    log:
        "logs/{model}/gguf-{kind}/convert.log",
    wildcard_constraints:
        kind=one_of([*NATIVE, LOSSLESS]),
    threads: 4
    resources:
        **needs(plan, 1000, upstream=0.3),
    params:
        order=orders.step(
            wiring.by_route("gguf", native="targets.gguf.convert", upstream="targets.gguf.upstream"),
            wiring.conversion("gguf"),
        ),
        inputs=by_role,
    shell:
        JOB


rule observe_gguf:
    """Loads the file in llama.cpp, and records its token ids, chat prompts, stop ids and image embeddings."""
    input:
        image=image("llamacpp"),
        artifact=work("gguf-{kind}/artifact"),
        reference=work("reference"),
    output:
        work("gguf-{kind}/observed"),
    log:
        "logs/{model}/gguf-{kind}/run.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=1, minutes_a_gb=15),
    params:
        order=orders.step("evaluate.llamacpp.observe"),
        inputs=by_role,
    shell:
        JOB


# Does the same for a source that is a GGUF, and also records a sample of its logits.
use rule observe_gguf as observe_gguf_source with:
    input:
        image=image("llamacpp"),
        source=work("source"),
        reference=work("reference"),
    output:
        work("source/observed"),
    log:
        "logs/{model}/source/run.log",


rule judge_gguf:
    """Holds the file against the unrounded conversion and the source, and that conversion against the reference."""
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work("gguf-{kind}/artifact"),
        observed=work("gguf-{kind}/observed"),
        map=work("gguf/map"),
        exact_observed=work("gguf/exact_observed"),
        quantized=wiring.quantized("gguf"),
    output:
        work("gguf-{kind}/verdict"),
    log:
        "logs/{model}/gguf-{kind}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step(wiring.by_purpose(generator="evaluate.gguf.judge", embedder="evaluate.gguf.judge_embedder")),
        inputs=by_role,
    shell:
        JOB


rule observe_exact_gguf:
    """Runs the model's conversion in llama.cpp before any rounding, once for all types. It needs no GGUF file."""
    input:
        image=image("llamacpp"),
        checkpoint=work("checkpoint"),
        map=work("gguf/map"),
        reference=work("reference"),
    output:
        work("gguf/exact_observed"),
    log:
        "logs/{model}/gguf/run.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.3, minutes_a_gb=15),
    params:
        order=orders.step(wiring.by_purpose(generator="evaluate.llamacpp.exact", embedder="evaluate.llamacpp.embed")),
        inputs=by_role,
    shell:
        JOB
