"""Decides whether llama.cpp runs a GGUF on the GPU for the gate, and in which image it is compiled for that."""

from weightsmith.base.devices import GIB, RUNTIME_BYTES
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import LLAMACPP
from weightsmith.host.gpu.image_needs import refuse_unfit_machine
from weightsmith.host.images.vendor import definitions_for, vendor_image
from weightsmith.host.plan.planned_model import PlannedModel
from weightsmith.host.plan.site import CUDA, Site
from weightsmith.targets.format import Target

# Below this many parameters, the processor is done before the GPU's image has been downloaded.
WORTH_A_GPU = 1_000_000_000
# For the tensors that get a wider type than the file's, and for the KV cache and the logits.
TIMES_NOMINAL_SIZE, CACHE_BYTES = 1.2, GIB


def plan_gate_on_gpu(model: PlannedModel, target: Target, site: Site) -> None:
    """Enters a GGUF in the model's `on_gpu` where it is to run there, or notes what keeps it on the CPU."""
    choice, gpu = model.options.eval.device, site.gpu if site.profile == CUDA else None
    if gpu is None or choice == "cpu" or not model.evaluated or target.format.runtime != LLAMACPP.name:
        return
    if choice == "auto" and model.least_parameters < WORTH_A_GPU:
        return
    if model.options.eval.activations == "float32":
        model.notes.append("llama.cpp runs on the CPU, since only there it can keep its activations in float32.")
        return
    if choice == "auto":
        # The model's size is that of its weights in 16 bits, or more.
        parameters = model.survey.spec.parameters if model.survey.spec else 0
        size = (parameters or model.size / 2) * target.traits.bits / 8 * TIMES_NOMINAL_SIZE
        if size + CACHE_BYTES + RUNTIME_BYTES > gpu.usable_bytes:
            model.notes.append(f"{target.name} may not fit {gpu}, so llama.cpp runs it on the CPU.")
            return
    # The user's image is one for their engines, and another builder's may have no compiler.
    has_other_builder = any(engine.builder is not LLAMACPP for engine in model.engines.values())
    own = None if has_other_builder else model.options.engine.image
    definition = {"image": own} if own else definitions_for(gpu)[LLAMACPP.name]
    try:
        refuse_unfit_machine(definition, gpu)
        model.on_gpu[target.name] = vendor_image(definition, online=site.online)
    except UserError as error:
        raise UserError(f"{error} To run the gate without the GPU, set options.eval.device to cpu.") from None
