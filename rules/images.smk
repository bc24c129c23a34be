# Needs a lock in envs/, or a vendor's registry. Makes an image in the cache.

from weightsmith.engines.llamacpp.layout import SOURCE_ROLE
from weightsmith.host.locations import IMAGE_SUFFIX


def image_priority(wildcards):
    """A bad source should fail before the images that only later steps need are built. Compiling takes longest."""
    return int(wildcards.name in ("fetch", "convert", "llamacpp"))


def image_threads(wildcards):
    """The compiler takes one thread more than this. So it leaves the scheduler a core for downloads, which need none."""
    cores = workflow.resource_settings.cores or workflow.resource_settings.local_cores or 1
    return max(cores - 1, 1) if wildcards.name == "llamacpp" else 4


def images_of_plan(wildcards):
    """Those on the way to the results, and llama.cpp's source. A refused target comes too, so that its job says why."""
    results = plan.results()
    behind = this_run.files_behind(results.values())
    images = sorted(path for path in behind if path.endswith((IMAGE_SUFFIX, f"/{SOURCE_ROLE}.json")))
    return images + [path for (name, target), path in results.items() if target in plan.models[name].refusals]


rule build_image:
    """Builds an image from its lock, or pulls a vendor's, unless the cache has it."""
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
    """Asks for all the tools and images that the config's targets need, for a machine that will go offline."""
    input:
        images_of_plan,
