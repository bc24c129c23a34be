from snakemake.utils import min_version

min_version("9.0")


include: "rules/common.smk"
include: "rules/images.smk"
include: "rules/sources.smk"
include: "rules/evaluate.smk"
include: "rules/gguf.smk"
include: "rules/gguf_gate.smk"
include: "rules/onnx.smk"
include: "rules/exact.smk"
include: "rules/trtllm.smk"
include: "rules/mlc.smk"
include: "rules/edgellm.smk"
include: "rules/engines.smk"
include: "rules/handoff.smk"
include: "rules/release.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        plan.results().values(),
        rules.write_report.output,


onstart:
    announce(plan, workflow)


onsuccess:
    conclude(plan)


onerror:
    conclude(plan)
