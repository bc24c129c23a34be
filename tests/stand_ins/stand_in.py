"""What the stand-ins share."""

import json
import os
import signal
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

DRIVER = Path(os.environ["LD_LIBRARY_PATH"].split(":")[0])


def has_fault(name):
    return (DRIVER / name).exists()


def report(**told):
    if has_fault("out-of-memory"):
        os.kill(os.getpid(), signal.SIGKILL)
    release = Path("/etc/nv_tegra_release")
    seen = {"libraries": os.environ["LD_LIBRARY_PATH"], "release": release.exists() and release.read_text()}
    return json.dumps(told | seen | {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES")})


def session(path):
    options = onnxruntime.SessionOptions()
    # Those of this old release break a quantised graph in float16.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


@cache
def _session():
    return session(DRIVER / "model/model.onnx")


def logits(ids, kv_cache=None):
    """Of the tokens that follow those in the cache, which is a list that this fills."""
    inputs, kv_cache = _session().get_inputs()[2:], [] if kv_cache is None else kv_cache
    past = kv_cache or [np.zeros((1, given.shape[1], 0, given.shape[3]), np.float32) for given in inputs]
    feed = {"input_ids": np.array([ids]), "position_ids": past[0].shape[2] + np.arange(len(ids))[None]}
    rows, *kv_cache[:] = _session().run(
        None, feed | {given.name: each for given, each in zip(inputs, past, strict=True)}
    )
    return rows[0]


def generate(ids, count):
    for _ in range(count):
        ids = [*ids, int(logits(ids[-1:] if has_fault("forgets") else ids)[-1].argmax())]
    return ids


class Tensor:
    def __init__(self, values):
        self._values = np.asarray(values)

    def __getitem__(self, index):
        return Tensor(self._values[index])

    def float(self):
        return self

    cpu = float

    def numpy(self):
        return self._values

    def tolist(self):
        return self._values.tolist()
