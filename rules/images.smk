# Needs a lock in envs/, or a vendor's registry. Makes an image in the cache.

from weightsmith.host.snakemake.workflow import needed_images


def image_priority(wildcards):
    """A bad source should fail before the images that only later steps need are built. Compiling takes longest."""
    return int(wildcards.name in ("fetch", "convert", "llamacpp"))


def image_threads(wildcards):
    """The compiler takes one thread more than this. So it leaves the scheduler a core for downloads, which need none."""
    return max(workflow.cores - 1, 1) if wildcards.name == "llamacpp" else 4


def images_of_plan(wildcards):
    return needed_images(plan, this_run)


rule build_image:
    output:
        image("{name}"),
    log:
        "logs/image/{name}.log",
    priority: image_priority
    localrule: True
    threads: image_threads
    resources:
        mem_mb=2000,
        heavy=1,
    params:
        order=orders.image,
        inputs=by_role,
    shell:
        JOB


rule images:
    """All the tools and images that the config's targets need, for a machine that will go offline."""
    input:
        images_of_plan,
