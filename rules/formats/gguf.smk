# Needs the canonical checkpoint, and for the gate its reference. Makes GGUF files and their verdicts.

from weightsmith.targets.gguf.kinds import LOSSLESS, NATIVE


include: "gguf_quantize.smk"
include: "gguf_auto.smk"


def if_foreign(manifest):
    """The gate needs the same converter's float32 where it does not know the file's layout."""
    by_route = wiring.by_route("gguf", native=[], upstream=work(manifest))
    return lambda wildcards: [] if wiring.model(wildcards).is_known_as_family else by_route(wildcards)


rule convert_gguf:
    input:
        image=wiring.by_route("gguf", native=image("convert"), upstream=image("upstream")),
        checkpoint=work("checkpoint"),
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


rule run_gguf:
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
        order=orders.step(wiring.by_purpose(generator="evaluate.llamacpp.observe", embedder="evaluate.llamacpp.embed")),
        inputs=by_role,
    shell:
        JOB


use rule run_gguf as run_gguf_source with:
    input:
        image=image("llamacpp"),
        source=work("source"),
        reference=work("reference"),
    output:
        work("source/observed"),
    log:
        "logs/{model}/source/run.log",


rule judge_gguf:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        reference=work("reference"),
        artifact=work("gguf-{kind}/artifact"),
        observed=work("gguf-{kind}/observed"),
        exact=if_foreign("gguf/exact"),
        exact_observed=if_foreign("gguf/exact_observed"),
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


# An upstream converter's float32, and its run.
use rule convert_gguf as convert_exact_gguf with:
    input:
        image=image("upstream"),
        checkpoint=work("checkpoint"),
    output:
        work("gguf/exact"),
    log:
        "logs/{model}/gguf/convert.log",
    params:
        order=orders.step("targets.gguf.upstream", wiring.conversion("gguf", LOSSLESS)),


use rule run_gguf as run_exact_gguf with:
    input:
        image=image("llamacpp"),
        exact=work("gguf/exact"),
        reference=work("reference"),
    output:
        work("gguf/exact_observed"),
    log:
        "logs/{model}/gguf/run.log",
