# Needs a lock in envs/, or a vendor's registry. Makes an image in the cache.

import os

from weightsmith.engines.llamacpp.layout import SOURCE_ROLE
from weightsmith.host.images.locks import environment_of
from weightsmith.host.locations import IMAGE_SUFFIX

# Beyond this many threads, an image's time goes to its downloads.
MOST_PACKING_THREADS = 4


def is_compiled(wildcards):
    return environment_of(wildcards.name) == "llamacpp"


def is_made_in_background(wildcards):
    """Ready steps would wait minutes for llama.cpp's compiler, and the kernel's would wait for all of calibration."""
    return is_compiled(wildcards) or wildcards.name == "gcc"


def image_priority(wildcards):
    """A bad source should fail before the images that only later steps need are built."""
    return int(wildcards.name in ("fetch", "convert"))


def claimed_cores(wildcards):
    """An image often waits for the network, so it claims one at most."""
    return 0 if is_made_in_background(wildcards) else 1


def image_threads(wildcards):
    """Returns how many threads the job uses while it has work for them."""
    settings = workflow.resource_settings
    cores = min(filter(None, [settings.cores, settings.local_cores, len(os.sched_getaffinity(0))]))
    return cores if is_compiled(wildcards) else min(cores, MOST_PACKING_THREADS)


def images_of_plan(wildcards):
    """Those on the way to the results, those that serve them, and llama.cpp's source.

    A refused target comes too, so that its job says why.
    """
    results = plan.results()
    behind = this_run.files_behind(results.values())
    images = sorted(path for path in behind if path.endswith((IMAGE_SUFFIX, f"/{SOURCE_ROLE}.json")))
    refused = [path for (name, target), path in results.items() if target in plan.models[name].refusals]
    return [*images, *wiring.serving_images(), *refused]


rule build_image:
    """Builds an image from its lock, or pulls a vendor's, unless the cache has it."""
    output:
        image("{name}"),
    log:
        "logs/image/{name}.log",
    priority: image_priority
    localrule: True
    threads: claimed_cores
    resources:
        mem_mb=2000,
        heavy=1,
        background=lambda wildcards: int(is_made_in_background(wildcards)),
        image_threads=image_threads,
    params:
        order=orders.image,
        inputs=by_role,
    shell:
        JOB + " --threads {resources.image_threads}"


rule images:
    """Asks for all the tools and images that the config's targets need, for a machine that will go offline."""
    input:
        images_of_plan,
