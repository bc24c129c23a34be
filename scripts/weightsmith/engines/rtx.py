"""The step that builds the portable ONNX graph with TensorRT for RTX, which needs no GPU for that."""

from typing import Any

from weightsmith.base.step import Job
from weightsmith.engines.tensorrt import build
from weightsmith.engines.vendor import import_from_image


def import_rtx() -> Any:
    """Returns the module of TensorRT for RTX, which has TensorRT's interface."""
    # The first loads the libraries that the second is linked to.
    import_from_image("tensorrt_rtx_libs")
    return import_from_image("tensorrt_rtx_bindings")


def run(job: Job) -> None:
    """Builds an engine for the named GPU, or else for all that TensorRT for RTX knows."""
    trt = import_rtx()
    builder = trt.Builder(trt.Logger(trt.Logger.INFO))
    config = builder.create_builder_config()
    if device := job.params["device"]:
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{device['sm']}"), 0)
    build(trt, builder, config, job, f"TensorRT for RTX {trt.__version__}")
