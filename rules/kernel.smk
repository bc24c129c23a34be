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
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("quantize.compile"),
        inputs=by_role,
    shell:
        JOB
