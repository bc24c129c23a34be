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
    threads: threads_by_size(plan, least=4)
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


rule observe_gguf_source:
    """Loads a source that is a GGUF in llama.cpp, and records its token ids and a sample of its logits."""
    input:
        image=image("llamacpp"),
        source=work("source"),
        reference=short_reference,
    output:
        work("source/observed"),
    log:
        "logs/{model}/source/run.log",
    threads: threads_by_size(plan)
    resources:
        **needs(plan, 4000, times_size=1, minutes_a_gb=15),
    params:
        order=orders.step("evaluate.llamacpp.observe"),
        inputs=by_role,
    shell:
        JOB


rule judge_gguf:
    """Loads the file in llama.cpp, holds it against the unrounded conversion, and that against the reference."""
    input:
        image=wiring.llamacpp_image,
        checkpoint=work("checkpoint"),
        reference=short_reference,
        artifact=work("gguf-{kind}/artifact"),
        map=work("gguf/map"),
        exact_observed=work("gguf/exact_observed"),
        quantized=wiring.quantized("gguf"),
    output:
        work("gguf-{kind}/verdict"),
    log:
        "logs/{model}/gguf-{kind}/judge.log",
    threads: threads_for_gaps(plan, 5 * 10**8)
    resources:
        **needs(plan, 4000, times_size=1),
        background=in_background,
    params:
        order=orders.step(wiring.by_purpose(generator="evaluate.gguf.judge", embedder="evaluate.gguf.judge_embedder")),
        inputs=by_role,
    shell:
        JOB


rule observe_exact_gguf:
    """Runs the model's conversion in llama.cpp before any rounding, and has it read texts and chats, once for all types."""
    input:
        image=image("llamacpp"),
        checkpoint=work("checkpoint"),
        map=work("gguf/map"),
        reference=short_reference,
    output:
        work("gguf/exact_observed"),
    log:
        "logs/{model}/gguf/run.log",
    threads: threads_for_gaps(plan, 5 * 10**8)
    resources:
        **needs(plan, 4000, times_size=0.3, minutes_a_gb=15),
        background=in_background,
    params:
        order=orders.step(wiring.by_purpose(generator="evaluate.llamacpp.exact", embedder="evaluate.llamacpp.embed")),
        inputs=by_role,
    shell:
        JOB
