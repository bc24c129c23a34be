"""Folders as mlx-lm and mlx-vlm write them."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path


def by_mlx_lm(source, folder, **options):
    import mlx_lm

    mlx_lm.convert(source, folder, **options)


def by_mlx_vlm(source, folder):
    """What its `convert` does to the weights. That also loads the processor, which needs torchvision."""
    # The package's own front imports its server and its audio.
    sys.modules.setdefault("mlx_vlm", importlib.util.module_from_spec(importlib.util.find_spec("mlx_vlm")))
    from mlx_vlm.utils import load_model, save_weights

    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    save_weights(Path(folder), load_model(Path(source)))


def dequantised(source, folder):
    """By MLX's own function, since `convert --dequantize` passes over the matrices of latent attention."""
    import mlx.core as mx

    shutil.copytree(source, folder)
    weights, config = mx.load(f"{source}/model.safetensors"), json.loads(Path(source, "config.json").read_text())
    for module in [name.removesuffix(".scales") for name in weights if name.endswith(".scales")]:
        parts = [weights.pop(f"{module}.{part}") for part in ("weight", "scales", "biases")]
        settings = config["quantization"].get(module, config["quantization"])
        weights[f"{module}.weight"] = mx.dequantize(*parts, group_size=settings["group_size"], bits=settings["bits"])
    mx.save_safetensors(f"{folder}/model.safetensors", weights)


def answer(conversions):
    """Each has the tool, a source, a new folder and the tool's options."""
    for tool, source, folder, options in conversions:
        {"mlx-lm": by_mlx_lm, "mlx-vlm": by_mlx_vlm, "mlx": dequantised}[tool](source, folder, **options)
