# Needs the canonical checkpoint. Makes the reference that artifacts are measured against, and the judges' part of it.

from weightsmith.host.gpu.machine import GPU_IMAGE
from weightsmith.host.plan.gate_gpu import WORTH_A_GPU

# An embedding model's reference has no such part.
short_reference = wiring.by_purpose(generator=work("short/reference"), embedder=work("reference"))


def has_gpu(wildcards, rulename):
    return plan.site.has_gpu_for_pytorch(this_run.partition_of(rulename, wildcards))


def gpus_for_reference(wildcards, rulename):
    model = wiring.model(wildcards)
    if model.options.eval.device == "auto":
        return int(model.least_parameters >= WORTH_A_GPU and has_gpu(wildcards, rulename))
    return int(model.options.eval.device == "cuda")


def image_for(gpus, rulename):
    """Returns an input that is the GPU's image or the CPU's. Snakemake tells an input's function no rule name."""
    rulename = this_run.imported_name(rulename)
    return lambda wildcards: image(GPU_IMAGE if gpus(wildcards, rulename) else "reference")


rule compute_reference:
    """Runs the source in transformers on the evaluation text, in float32."""
    input:
        image=image_for(gpus_for_reference, "compute_reference"),
        checkpoint=work("checkpoint"),
        text=wiring.if_given("text"),
        after=wiring.sizes_first,
    output:
        work("reference"),
    log:
        "logs/{model}/reference.log",
    threads: threads_for_matmuls(plan)
    resources:
        **needs(plan, 4000, times_size=0.2),
        gpu=gpus_for_reference,
    params:
        order=orders.step(
            wiring.by_purpose(generator="evaluate.reference", embedder="evaluate.embedder.reference"),
            wiring.options("eval", "tokens", "chat_turns", "activations"),
        ),
        inputs=by_role,
    shell:
        JOB


use rule compute_reference as compute_long_reference with:
    input:
        image=image_for(gpus_for_reference, "compute_long_reference"),
        checkpoint=work("checkpoint"),
        text=wiring.if_given("text"),
        after=wiring.sizes_first,
    output:
        work("long/reference"),
    log:
        "logs/{model}/long-reference.log",
    resources:
        **needs(plan, 8000, times_size=0.2, minutes_a_gb=60),
        gpu=gpus_for_reference,
    params:
        order=orders.step("evaluate.reference.long", wiring.options("eval", "long_context")),


rule shorten_reference:
    """Takes out of the reference all that does not depend on the evaluation text, for the steps that need no more."""
    input:
        image=image("convert"),
        # So that nobody may read the output who may not read the model.
        checkpoint=work("checkpoint"),
        reference=work("reference"),
    output:
        work("short/reference"),
    log:
        "logs/{model}/short-reference.log",
    priority: 2
    threads: beside_others(plan)
    resources:
        **needs(plan, 1000),
        background=in_background,
    params:
        order=orders.step("evaluate.reference.short"),
        inputs=by_role,
    shell:
        JOB
