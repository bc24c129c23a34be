# Needs only the compiler's image. Makes the library in which calibration searches for scales and codes.


rule compile_kernel:
    """Compiles the quantiser's search kernel, once for all models."""
    input:
        image=image("gcc"),
        after=size_check,
    output:
        work("quantize/kernel"),
    log:
        "logs/{model}/quantize/compile.log",
    threads: beside_others(plan)
    resources:
        **needs(plan, 1000),
        background=in_background,
    params:
        order=orders.step("quantize.compile"),
        inputs=by_role,
    shell:
        JOB
