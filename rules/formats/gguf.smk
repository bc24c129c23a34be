# Needs the canonical checkpoint, and for the gate its reference. Makes GGUF files and their verdicts.

from weightsmith.host.plan.inputs import ROWS_FILE
from weightsmith.targets.gguf.kinds import LOSSLESS, NATIVE, QUANTIZED


def exact_gguf(wildcards):
    """The gate needs the same converter's float32 where it does not know the file's layout."""
    if wiring.model(wildcards).is_known_as_family:
        return []
    return wiring.by_route("gguf", native=[], upstream=[work("gguf/exact"), work("gguf/exact_observed")])(wildcards)


def calibration_text(wildcards):
    is_rows = ROWS_FILE in wiring.model(wildcards).survey.inputs["calibration"].order.paths
    return work("plain/calibration" if is_rows else "calibration", wildcards.model)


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
        **needs(plan, 1000, upstream=1),
    params:
        order=orders.step(
            wiring.by_route("gguf", native="targets.gguf.convert", upstream="targets.gguf.upstream"),
            wiring.conversion("gguf"),
        ),
    shell:
        JOB


rule write_calibration_text:
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
        rows=work("calibration"),
    output:
        work("plain/calibration"),
    log:
        "logs/{model}/calibration-text.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("targets.gguf.calibration"),
    shell:
        JOB


rule measure_imatrix:
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        calibration=calibration_text,
    output:
        work("imatrix"),
    log:
        "logs/{model}/imatrix.log",
    threads: 16
    resources:
        **needs(plan, 3000, times_size=1, minutes_a_gb=15),
    params:
        order=orders.step("targets.gguf.imatrix"),
    shell:
        JOB


rule quantize_gguf:
    input:
        image=image("llamacpp"),
        artifact=work(f"gguf-{LOSSLESS}/artifact"),
        imatrix=wiring.if_given("calibration", "imatrix"),
    output:
        work("gguf-{kind}/artifact"),
    log:
        "logs/{model}/gguf-{kind}/quantize.log",
    wildcard_constraints:
        kind=one_of(QUANTIZED),
    threads: 16
    resources:
        **needs(plan, 3000, times_size=1, minutes_a_gb=15),
    params:
        order=orders.step("targets.gguf.quantize", wiring.kind),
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
        **needs(plan, 4000, times_size=1, upstream=1, minutes_a_gb=15),
    params:
        order=orders.step("evaluate.llamacpp.observe"),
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
        exact=exact_gguf,
    output:
        work("gguf-{kind}/verdict"),
    log:
        "logs/{model}/gguf-{kind}/judge.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.judge("evaluate.gguf.judge"),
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
