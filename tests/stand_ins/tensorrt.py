"""Its engine is a zip file of the graph, and it runs that on the addresses that it is given."""

import ctypes
import io
import json
import math
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import stand_in

__version__ = "10.13.stand-in" if stand_in.has_fault("old-tensorrt") else "10.16.stand-in"
BuilderFlag = SimpleNamespace(TF32="TF32")
MemoryPoolType = SimpleNamespace(WORKSPACE="WORKSPACE")
NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
DTYPES = {"tensor(int64)": np.int64, "tensor(float16)": np.float16, "tensor(float)": np.float32}


class Logger:
    INFO = WARNING = None

    def __init__(self, level):
        pass


def _shape(value):
    return tuple(size if isinstance(size, int) else -1 for size in value.shape)


class Builder:
    def __init__(self, logger):
        self.logger, self._told = logger, {"pools": {}, "shapes": {}}

    def create_builder_config(self):
        timings = SimpleNamespace(serialize=lambda: b"timings")
        return SimpleNamespace(
            clear_flag=lambda flag: self._told.update(cleared=flag),
            set_memory_pool_limit=self._told["pools"].__setitem__,
            create_timing_cache=lambda kept: self._told.update(kept=kept.decode()) or timings,
            set_timing_cache=lambda cache, ignore_mismatch: True,
            get_timing_cache=lambda: timings,
            add_optimization_profile=lambda profile: 0,
        )

    def create_network(self, flags):
        assert flags == 2
        return SimpleNamespace()

    def create_optimization_profile(self):
        return SimpleNamespace(set_shape=lambda name, *shapes: self._told["shapes"].update({name: shapes}))

    def build_serialized_network(self, network, config):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr("told.json", stand_in.report(**self._told))
            for path in network.path.parent.glob("model.onnx*"):
                archive.writestr(path.name, path.read_bytes())
        return packed.getvalue()


def OnnxParser(network, logger):
    def parse_from_file(path):
        inputs = [SimpleNamespace(name=v.name, shape=_shape(v)) for v in stand_in.session(path).get_inputs()]
        network.path, network.num_inputs, network.get_input = Path(path), len(inputs), inputs.__getitem__
        return True

    return SimpleNamespace(parse_from_file=parse_from_file)


def Runtime(logger):
    return SimpleNamespace(deserialize_cuda_engine=Engine)


class Engine:
    """And its own execution context."""

    def __init__(self, content):
        assert not isinstance(content, bytes), "the weights would be in memory twice"
        zipfile.ZipFile(io.BytesIO(content)).extractall(folder := Path(tempfile.mkdtemp()))
        self._session = stand_in.session(folder / "model.onnx")
        self._profile = json.loads((folder / "told.json").read_text())["shapes"]
        self._values = {value.name: value for value in (*self._session.get_inputs(), *self._session.get_outputs())}
        self._shapes, self._addresses = {}, {}
        self.num_io_tensors, self.get_tensor_name = len(self._values), list(self._values).__getitem__
        self.set_tensor_address = self._addresses.__setitem__

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return _shape(self._values[name])

    def set_input_shape(self, name, shape):
        least, _, most = self._profile[name]
        assert all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True))
        self._shapes[name] = shape

    def _at(self, name, shape):
        dtype = np.dtype(DTYPES[self._values[name].type])
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(self._addresses[name])
        return np.frombuffer(memory, dtype).reshape(shape)

    def execute_async_v3(self, stream):
        feed = {name: self._at(name, shape) for name, shape in self._shapes.items()}
        assert len(set(self._addresses.values())) == len(self._values)
        for value, result in zip(self._session.get_outputs(), self._session.run(None, feed), strict=True):
            self._at(value.name, result.shape)[...] = result
        return True
