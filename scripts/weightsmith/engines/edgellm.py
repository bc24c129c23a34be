"""The step that builds Edge-LLM's export, with the builder that its wheel has in place of `llm_build`."""

from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.engines.folder import finish
from weightsmith.engines.vendor import import_from_image

# The wheel is compiled against this, and its own loader compares only the major version.
LEAST_TENSORRT = (10, 16)


def load_edgellm() -> Any:
    """Returns Edge-LLM's native module for this GPU, or raises why it can't run here."""
    version = import_from_image("tensorrt").__version__
    if tuple(map(int, version.split(".")[:2])) < LEAST_TENSORRT:
        raise UserError(
            f"TensorRT Edge-LLM needs TensorRT {'.'.join(map(str, LEAST_TENSORRT))}, and the image has {version}. "
            "Name a newer image in options.engine.image, or ask for engine-tensorrt-fp16."
        )
    facade = import_from_image("tensorrt_edgellm.runtime")
    try:
        return facade.load()
    except facade.NativeRuntimeError as error:
        raise UserError(
            f"TensorRT Edge-LLM does not run on this machine: {error} Ask for engine-tensorrt-fp16."
        ) from None


def run(job: Job) -> None:
    """Builds an engine from the export, within the planned limits."""
    native, limits = load_edgellm(), job.params["limits"]
    toolchain = f"TensorRT Edge-LLM {import_from_image('tensorrt_edgellm').__version__}"
    config = native.LLMBuilderConfig()
    config.max_batch_size = limits["batch"]
    config.max_input_len = limits["prompt"]
    config.max_kv_cache_capacity = limits["context"]
    if not native.LLMBuilder(str(job.inputs / "artifact"), str(job.output), config).build():
        raise UserError(f"{toolchain} built no engine. The step's log has its reason.")
    finish(job, "llm.engine", toolchain)
