# Needs a source. Makes the canonical checkpoint, its verdict, and its folder for the target `hf`.


def reader_image(wildcards):
    """Returns the image with PyTorch for a source with pickles, and the small one otherwise."""
    return image(wiring.model(wildcards).survey.reader_image)


def reading_params(wildcards):
    """Returns the options that change the canonical checkpoint."""
    return wiring.model(wildcards).reading_params


def source_in_llamacpp(wildcards):
    """Returns llama.cpp's run of a GGUF source, which stands in for transformers' run of any other."""
    return [work("source/observed")] if wiring.model(wildcards).source_kind == "gguf" else []


def reference_if_compared(wildcards):
    """Returns the reference for a GGUF source or an embedding model. Any other's judge can run beside that step."""
    return short_reference(wildcards) if wiring.embeds(wildcards) or source_in_llamacpp(wildcards) else []


rule normalize:
    """Reads a source of any kind, repairs it, and makes the canonical checkpoint."""
    input:
        image=reader_image,
        source=work("source"),
        base=wiring.if_given("base"),
    output:
        work("checkpoint"),
    log:
        "logs/{model}/normalize.log",
    priority: 2
    threads: 4
    resources:
        **needs(plan, 1500),
    params:
        order=orders.step("sources.normalize", reading_params),
        inputs=by_role,
    shell:
        JOB


rule convert_hf:
    """Writes the canonical checkpoint out, with the tensors that lie in the source's files."""
    input:
        image=image("convert"),
        checkpoint=work("checkpoint"),
    output:
        work("hf/artifact"),
    log:
        "logs/{model}/hf/convert.log",
    threads: 2
    resources:
        **needs(plan, 500),
    params:
        order=orders.step("targets.hf.convert"),
        inputs=by_role,
    shell:
        JOB


def threads_to_judge_checkpoint(wildcards):
    """Returns 0 where one thread is enough. Only the result waits for it, so it fills the gaps that other steps leave."""
    threads = threads_by_size(plan, 4 * 10**9)(wildcards)
    return threads if threads > 1 else beside_others(plan)


rule judge_checkpoint:
    """Checks with the source's own libraries that the canonical checkpoint still is that model."""
    input:
        image=image("reference"),
        source=work("source"),
        base=wiring.if_given("base"),
        observed=source_in_llamacpp,
        checkpoint=work("checkpoint"),
        reference=reference_if_compared,
        after=wiring.sizes_first,
    output:
        work("source_verdict"),
    log:
        "logs/{model}/judge.log",
    threads: threads_to_judge_checkpoint
    resources:
        **needs(plan, 4000, times_size=1),
        background=in_background,
    params:
        order=orders.step("evaluate.source.judge", reading_params),
        inputs=by_role,
    shell:
        JOB
