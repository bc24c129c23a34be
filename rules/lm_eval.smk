# Needs the canonical checkpoint. Makes an exam of lm-evaluation-harness's tasks, and scores the replies to it.

from weightsmith.evaluate.exams.harness.files import DATA_ROLE, FILES_ROLE, find_tasks


def harness_tasks(wildcards):
    return {"tasks": find_tasks(wiring.model(wildcards).options.eval.lm_eval).names}


def harness_params(wildcards):
    return harness_tasks(wildcards) | wiring.options("eval", "lm_eval_limit")(wildcards)


rule list_benchmark_data:
    """Lists the Hub's data sets that the tasks read."""
    input:
        image=image("lmeval"),
        lm_eval=wiring.if_given(FILES_ROLE),
    output:
        work("lm_eval/listing"),
    log:
        "logs/{model}/lm_eval/list.log",
    priority: 1
    threads: 1
    resources:
        **needs(plan, 1500),
    params:
        order=orders.step("evaluate.lm_eval.list_data", harness_tasks),
        inputs=by_role,
    shell:
        JOB


rule fetch_benchmark_data:
    """Pins those data sets in the lock, and downloads them."""
    input:
        image=image("fetch"),
        listing=work("lm_eval/listing"),
    output:
        work(DATA_ROLE),
    log:
        "logs/{model}/lm_eval/fetch.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
    params:
        order=orders.datasets,
        inputs=by_role,
    shell:
        JOB


rule prepare_benchmark_prompts:
    """Writes all that the harness would ask a model as token ids."""
    input:
        image=image("lmeval"),
        checkpoint=work("checkpoint"),
        lm_eval=wiring.if_given(FILES_ROLE),
        lm_eval_data=work(DATA_ROLE),
    output:
        work("lm_eval/exam"),
    log:
        "logs/{model}/lm_eval/pose.log",
    threads: 1
    resources:
        **needs(plan, 4000),
    params:
        order=orders.step("evaluate.lm_eval.pose", harness_params),
        inputs=by_role,
    shell:
        JOB


rule grade_benchmarks:
    """Has the harness score the artifact's replies and the source's."""
    input:
        image=image("lmeval"),
        checkpoint=work("checkpoint"),
        lm_eval=wiring.if_given(FILES_ROLE),
        lm_eval_data=work(DATA_ROLE),
        exam=work("lm_eval/exam"),
        source_replies=work("lm_eval/source_replies"),
        replies=replies_to("lm_eval"),
    output:
        work("{target}/lm_eval_verdict"),
    log:
        "logs/{model}/{target}/lm_eval-grade.log",
    threads: 1
    resources:
        **needs(plan, 4000),
    params:
        order=orders.step("evaluate.lm_eval.grade", harness_params),
        inputs=by_role,
    shell:
        JOB
