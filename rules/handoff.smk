# Carries the portable stage of deferred engines to their device: out into handoff/, and there in again.

from weightsmith.host.plan.engine_plan import BUILTIN_REFERENCE, LIKELIEST_REFERENCE
from weightsmith.host.plan.plan import HANDOFF_RESULT
from weightsmith.records.orders import HandedOrder


# Computes a reference that may leave this machine, where the usual one holds the user's text.
use rule compute_reference as compute_reference_on_builtin_text with:
    input:
        image=image_for(gpus_for_reference, "compute_reference_on_builtin_text"),
        checkpoint=work("checkpoint"),
        text=[],
    output:
        work(BUILTIN_REFERENCE),
    log:
        "logs/{model}/builtin-reference.log",


rule cut_reference:
    """Keeps only the reference's likeliest tokens, so that it is small enough to carry to the device."""
    input:
        image=image("convert"),
        reference=wiring.reference_of_engines,
    output:
        work(LIKELIEST_REFERENCE),
    log:
        "logs/{model}/cut-reference.log",
    threads: 1
    resources:
        **needs(plan, 1000),
    params:
        order=orders.step("evaluate.reference.likeliest"),
        inputs=by_role,
    shell:
        JOB


rule hand_off:
    """Replaces handoff/<name>/ with all that the device needs to build and check the deferred engines."""
    input:
        unpack(wiring.handoff_parts),
        after=result_paths.unless_finished,
    output:
        work(HANDOFF_RESULT),
    log:
        "logs/{model}/handoff.log",
    localrule: True
    threads: 1
    resources:
        mem_mb=200,
    params:
        order=orders.handoff,
        inputs=by_role,
    shell:
        RELEASE_JOB


# Takes in a part of a hand-off, once its files have their recorded digests.
use rule hash_local_files as take_handoff with:
    wildcard_constraints:
        item=wiring.items(HandedOrder),
