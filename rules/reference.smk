# Needs the canonical checkpoint. Makes the reference that every judge holds its artifact against.


rule compute_reference:
    input:
        image=image("reference"),
        checkpoint=work("checkpoint"),
        text=wiring.if_given("text"),
    output:
        work("reference"),
    log:
        "logs/{model}/reference.log",
    threads: 16
    resources:
        **needs(plan, 4000, times_size=0.2),
    params:
        order=orders.step(
            wiring.by_purpose(generator="evaluate.reference", embedder="evaluate.embedder.reference"),
            wiring.options("eval", "tokens"),
        ),
    shell:
        JOB
