"""Calibration on tensors that are as strict as a GPU's: they mix with no others, and have no numpy view."""

import tempfile
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_leaves
from weightsmith.quantize.layerwise import Layerwise, workers

from weightsmith.quantize.measure import measure
from weightsmith.quantize.sampling import write_texts

move = torch.Tensor.to


class OnGpu(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        OnGpu.calls += 1
        with torch._C.DisableTorchFunctionSubclass():
            others = [each for each in tree_leaves((args, kwargs)) if type(each) is torch.Tensor and each.ndim]
            assert all(each.is_meta for each in others) and function is not torch.Tensor.numpy, function
            if function is torch.Tensor.cpu:
                return args[0].as_subclass(torch.Tensor)
        return super().__torch_function__(function, types, args, kwargs)


def moved(tensor, *args, **kwargs):
    return tensor.clone().as_subclass(OnGpu) if args == ("cuda",) else move(tensor, *args, **kwargs)


def answer(inputs, output):
    """Writes the moments, and returns whether the texts are the CPU's and how much ran on the stand-in."""
    texts = []
    with patch.object(torch.Tensor, "to", moved), tempfile.TemporaryDirectory() as scratch, workers(2) as pool:
        for device in ("cpu", "cuda"):
            decoder = Layerwise(Path(inputs) / "checkpoint", device)
            texts.append(write_texts(decoder, cycle([[5, 6, 7]]), 1, Path(scratch), pool))
        measure(decoder, Path(inputs), Path(output), pool)
    return texts[0] == texts[1], OnGpu.calls
