# Needs the canonical checkpoint and the reference. Makes an upstream converter's float32, and runs it for the gate.


use rule convert_gguf as convert_exact_gguf with:
    input:
        image=image("upstream"),
        checkpoint=work("checkpoint"),
    output:
        work("gguf/exact"),
    log:
        "logs/{model}/gguf/convert.log",
    params:
        order=lambda wildcards: plan.order_conversion(wildcards, "gguf", LOSSLESS, "convert"),


use rule run_gguf as run_exact_gguf with:
    input:
        image=image("llamacpp"),
        exact=work("gguf/exact"),
        reference=work("reference"),
    output:
        work("gguf/exact_observed"),
    log:
        "logs/{model}/gguf/run.log",


use rule convert_onnx as convert_exact_onnx with:
    input:
        image=image("upstream"),
        checkpoint=work("checkpoint"),
    output:
        work("onnx/exact"),
    log:
        "logs/{model}/onnx/convert.log",
    params:
        # For the CPU, whatever the provider, since that is where the gate runs.
        order=lambda wildcards: plan.order_step(
            "targets.onnx.upstream", "upstream", {"kind": "fp32"} | plan[wildcards].text_only
        ),


use rule run_onnx as run_exact_onnx with:
    input:
        image=image("onnx"),
        exact=work("onnx/exact"),
        reference=work("reference"),
    output:
        work("onnx/exact_observed"),
    log:
        "logs/{model}/onnx/run.log",
    params:
        order=plan.order_step("evaluate.onnx.observe_upstream", "onnx"),
