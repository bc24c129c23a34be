"""The step that runs an engine in TensorRT for RTX, whose API is TensorRT's."""

from functools import partial

from weightsmith.base.step import Job
from weightsmith.engines.rtx import import_rtx
from weightsmith.evaluate.runtimes.engines.observe import observe
from weightsmith.evaluate.runtimes.engines.tensorrt import TensorRt


def run(job: Job) -> None:
    """Writes what the engine does in TensorRT for RTX."""
    observe(job, partial(TensorRt, import_rtx(), job))
