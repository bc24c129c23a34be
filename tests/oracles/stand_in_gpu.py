"""The runner on tensors that are as strict as a GPU's: they mix with no others, and have no numpy view."""

import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from quantising import Calibration
from safetensors.numpy import load_file
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Window
from weightsmith.model.quantized import read_decoded
from weightsmith.quantize import sampling
from weightsmith.quantize.sensitivity import _Sums
from weightsmith.running.products import Products, Weight, _Product
from weightsmith.running.runner import load_runner
from weightsmith.running.workers import Workers

# It differs from `cpu`, and this PyTorch can compute on it.
GPU = torch.device("cpu:0")
FACTORIES = ("arange", "empty", "eye", "full", "ones", "tensor", "zeros")
IDS = list(range(5, 45))
move, use_weight = torch.Tensor.to, Weight.__torch_function__


class OnGpu(torch.Tensor):
    calls = 0
    device = GPU

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        OnGpu.calls += 1
        with torch._C.DisableTorchFunctionSubclass():
            others = [each for each in tree_leaves((args, kwargs)) if type(each) is torch.Tensor and each.ndim]
            assert not others and function is not torch.Tensor.numpy, function
            if function is torch.Tensor.cpu:
                return args[0].clone().as_subclass(torch.Tensor)
        if function is torch.Tensor.backward:
            # The usual way would turn off what `Weight` relies on, for the layers that are run again.
            return function(args[0].as_subclass(torch.Tensor), kwargs["gradient"].as_subclass(torch.Tensor))
        return super().__torch_function__(function, types, args, kwargs)


def on_gpu_if_asked(function, *args, **kwargs):
    result = function(*args, **kwargs)
    is_asked = any(isinstance(each, str | torch.device) and str(each) == str(GPU) for each in (*args, *kwargs.values()))
    return result.clone().as_subclass(OnGpu) if is_asked and type(result) is torch.Tensor else result


def with_a_weight(cls, *args, **kwargs):
    """PyTorch drops the subclass of what an operation on a whole weight returns."""
    result = use_weight(*args, **kwargs)
    return result.as_subclass(OnGpu) if type(result) is torch.Tensor else result


def from_autograd(function):
    """Autograd drops it too, where a GPU's gradients and saved tensors stay on the GPU."""

    def restored(value):
        return value.as_subclass(OnGpu) if type(value) is torch.Tensor else value

    return lambda *given: function(*map(restored, given))


def checkpointed(function, *args, **kwargs):
    """Its check of the second run would take a dropped subclass for another device."""
    return checkpoint(from_autograd(function), *args, **kwargs, determinism_check="none")


def unpacking_to_gpu(pack, unpack):
    def checked(saved):
        values = unpack(saved)
        assert isinstance(values, OnGpu)
        return values

    return saved_tensors_hooks(pack, checked)


def results(folder, device, kernel, pool):
    runner = load_runner(folder, device)
    with tempfile.TemporaryDirectory() as root:
        calibration = Calibration(folder, runner, [IDS, IDS[:9]], kernel, root, pool)
        files = map(load_file, sorted(calibration.sensitivities().iterdir()))
        sensitivities = [np.float32(each) for file in files for _, each in sorted(file.items()) if each.any()]
        codes = [each.whole() for each in read_decoded(calibration.codes()).values()]
        losses = [list(each.values()) for each in calibration.losses().values()]
    return {
        "logits": [*runner.all_logits([Window(0, IDS, 3)]), runner.logits(Window(0, IDS), [7])],
        "answers": runner.answers([Question("", IDS[:length], 3, [], []) for length in (4, 6)]),
        "text": sampling.write_texts(runner, cycle([[5, 6]]), 12, [], pool),
        "sensitivities": sensitivities,
        "codes": codes,
        "losses": losses,
    }


def compare(folder, kernel, pool):
    OnGpu.calls = 0
    # A GPU's tiles, since a sum in another order would change a code, and that all later ones.
    with patch.object(Products, "multiply", multiply_at_once):
        wanted = results(folder, "cpu", kernel, pool)
    with ExitStack() as patches:
        patches.enter_context(patch.object(torch.Tensor, "to", lambda *a, **k: on_gpu_if_asked(move, *a, **k)))
        patches.enter_context(patch.object(Weight, "__torch_function__", classmethod(with_a_weight)))
        patches.enter_context(patch.object(_Product, "backward", staticmethod(from_autograd(_Product.backward))))
        patches.enter_context(patch.object(_Sums, "add", from_autograd(_Sums.add)))
        patches.enter_context(patch("weightsmith.running.gradients.checkpoint", checkpointed))
        patches.enter_context(patch("weightsmith.running.gradients.saved_tensors_hooks", unpacking_to_gpu))
        for name in FACTORIES:
            patches.enter_context(patch.object(torch, name, partial(on_gpu_if_asked, getattr(torch, name))))
        found = results(folder, str(GPU), kernel, pool)
    errors = {
        key: max(
            float(np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b)) for a, b in zip(found[key], each, strict=True)
        )
        for key, each in wanted.items()
    }
    return errors, OnGpu.calls


def multiply_at_once(_, inputs, rows):
    return torch.nn.functional.linear(inputs, rows[...].float())


def answer(folders, kernel):
    sampling.TEXT_TOKENS = 6
    with Workers(2) as pool:
        return [compare(Path(folder), kernel, pool) for folder in folders]
