# Needs a source on the Hub, behind URLs or on disk. Makes a manifest of its files.

from weightsmith.records.orders import FetchOrder, LocalOrder


def hashing_threads(wildcards):
    """Returns about one for each shard, up to what a disk can feed. One file's hash is serial."""
    name, _, role = wildcards.item.partition("/")
    given = plan.models[name].survey.inputs.get(role)
    return min(1 + given.size // (4 << 30), 8) if given else 1


rule fetch:
    """Downloads a source or a base into the store, and checks each file against its digest."""
    input:
        image=image("fetch"),
    output:
        f"{WORK}/models/{{item}}.json",
    log:
        "logs/{item}.log",
    wildcard_constraints:
        item=wiring.items(FetchOrder),
    priority: 2
    localrule: True
    threads: 0
    resources:
        mem_mb=1000,
        background=1,
    params:
        order=orders.input,
        inputs=by_role,
    shell:
        JOB + " --threads 1"


rule hash_local_files:
    """Lists the digests of a source or a text on this machine, which stays where it is."""
    output:
        f"{WORK}/models/{{item}}.json",
    log:
        "logs/{item}.log",
    wildcard_constraints:
        item=wiring.items(LocalOrder),
    priority: 2
    localrule: True
    threads: hashing_threads
    resources:
        mem_mb=200,
    params:
        order=orders.input,
        inputs=by_role,
    shell:
        JOB
