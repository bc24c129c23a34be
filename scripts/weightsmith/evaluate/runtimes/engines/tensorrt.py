"""The step that runs an engine of the portable graph in TensorRT."""

import mmap
import time
from functools import partial
from typing import Any

import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.engines.vendor import import_from_image
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.runtimes.engines import cuda
from weightsmith.evaluate.runtimes.engines.observe import CACHED, PREFILL, Runtime, Trial, observe
from weightsmith.evaluate.runtimes.engines.records import Expectation

PAST, PRESENT = "past_key_values", "present"


def run(job: Job) -> None:
    """Writes what the engine does in TensorRT."""
    observe(job, partial(TensorRt, import_from_image("tensorrt"), job))


class TensorRt(Runtime):
    def __init__(self, trt: Any, job: Job, description: Json) -> None:
        cuda.use_first_gpu()
        self.title, longest = description["toolchain"], description["limits"]["prompt"]
        self._runtime = trt.Runtime(trt.Logger(trt.Logger.WARNING))
        # Mapped, since a Jetson has no room for a second copy of the weights.
        with (
            (job.inputs / "engine" / description["file"]).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            self._engine = self._runtime.deserialize_cuda_engine(content)
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise UserError(f"{self.title} can't load the engine on this GPU. The step's log has its reason.")
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._caches = {name: tuple(self._engine.get_tensor_shape(name)) for name in names if name.startswith(PAST)}
        self._vocabulary = self._engine.get_tensor_shape("logits")[2]
        width = 4 if description["precision"] == "fp32" else 2
        # Two of each, since a step reads the one and writes the other.
        self._buffers = {
            name: [cuda.Buffer(heads * longest * size * width) for _ in range(2)]
            for name, (_, heads, _, size) in self._caches.items()
        }
        self._inputs = {name: cuda.Buffer(longest * 8) for name in ("input_ids", "position_ids")}
        self._logits, self._stream = cuda.Buffer(longest * self._vocabulary * 4), cuda.Stream()

    def logits(self, ids: list[int]) -> Logits:
        """Returns a text's logits, from an empty cache."""
        return self._step(ids, 0)

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Runs the text at once, and then its second half token by token."""
        prefill, cached, seconds = dict(enumerate(self._step(ids, 0))), {}, []
        self._step(ids[: len(ids) // 2], 0)
        for position in range(len(ids) // 2, len(ids)):
            started = time.perf_counter()
            cached[position] = self._step([ids[position]], position)[0]
            seconds.append(time.perf_counter() - started)
        return Trial({PREFILL: prefill, CACHED: cached}, seconds)

    def _step(self, ids: list[int], position: int) -> Logits:
        context: Any = self._context
        for name, values in (("input_ids", ids), ("position_ids", range(position, position + len(ids)))):
            self._inputs[name].write(np.array(values, np.int64))
            context.set_input_shape(name, (1, len(ids)))
            context.set_tensor_address(name, self._inputs[name].address)
        for name, (_, heads, _, size) in self._caches.items():
            self._buffers[name].reverse()
            context.set_input_shape(name, (1, heads, position, size))
            context.set_tensor_address(name, self._buffers[name][0].address)
            context.set_tensor_address(name.replace(PAST, PRESENT), self._buffers[name][1].address)
        context.set_tensor_address("logits", self._logits.address)
        if not context.execute_async_v3(self._stream.handle):
            raise UserError(f"{self.title} can't run the engine. The step's log has its reason.")
        self._stream.wait()
        return self._logits.read((len(ids), self._vocabulary))
