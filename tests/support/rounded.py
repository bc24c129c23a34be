"""Weights as each kind of quantised source gives them, and models that have them."""

from dataclasses import replace

import numpy as np
from safetensors.numpy import load_file, save_file

from support.miniatures import BF16


def symmetric(weights, group=128, bits=4, scale_type=np.float16):
    """As GPTQ, compressed-tensors and training for 4 bits round. A group of 0 is a whole row."""
    groups, half = np.float32(weights).reshape(-1, group or weights.shape[-1]), 2 ** (bits - 1)
    scales = _stored(np.abs(groups).max(axis=1, keepdims=True) / (half - 0.5), scale_type)
    return (np.rint(groups / scales).clip(-half, half - 1) * scales).reshape(weights.shape)


def with_zero_points(weights, group=128, bits=4):
    """As AWQ rounds."""
    groups, top = np.float32(weights).reshape(-1, group), 2**bits - 1
    scales = _stored(np.ptp(groups, axis=1, keepdims=True) / top, np.float16)
    zeros = np.rint(-groups.min(axis=1, keepdims=True) / scales).clip(0, top)
    return (((np.rint(groups / scales) + zeros).clip(0, top) - zeros) * scales).reshape(weights.shape)


def as_mlx(weights):
    """Code 0 is the largest weight, and lies a whole number of steps from zero until the scale is rounded."""
    groups = np.float32(weights).astype(BF16).astype(np.float32).reshape(-1, 64)
    edges = np.take_along_axis(groups, np.abs(groups).argmax(axis=1)[:, None], axis=1)
    steps = np.maximum(np.rint(np.abs(edges) * 15 / np.maximum(np.ptp(groups, axis=1, keepdims=True), 1e-6)), 1)
    scales = np.where(edges == 0, 1, -edges / steps).astype(BF16).astype(np.float32)
    return (np.rint((groups - edges) / scales).clip(0, 15) * scales + edges).reshape(weights.shape)


def _stored(scales, dtype):
    return np.maximum(scales, 1e-4).astype(dtype).astype(np.float32)


def is_layer_matrix(name, values):
    return values.ndim > 1 and ".layers." in name and values.shape[-1] % 64 == 0


def rounded_model(miniature, rounding, which=is_layer_matrix):
    """Returns the miniature with these matrices rounded, and all its tensors in the type that gives."""
    return replace(miniature, weights=_rounded(miniature.weights, rounding, which))


def round_folder(folder, rounding, which=is_layer_matrix):
    path = folder / "model.safetensors"
    save_file(_rounded(load_file(path), rounding, which), path, {"format": "pt"})
    return folder


def _rounded(weights, rounding, which):
    rounded = {name: rounding(values) for name, values in weights.items() if which(name, values)}
    dtype = next(iter(rounded.values())).dtype
    return {name: values.astype(dtype) for name, values in weights.items()} | rounded
