"""The logits that plain transformers gives for each folder, which may be one of compressed-tensors."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config


def round_activations(model, quantization):
    """Dequantising has dropped the schemes. The weights are rounded already, so only FP8's inputs are left."""
    config = QuantizationConfig.model_validate(quantization)
    (scheme,) = config.config_groups.values()
    if scheme.input_activations:
        scheme.weights = None
        apply_quantization_config(model, config)


def answer(folders, ids):
    missing = []
    for folder in folders:
        kind = getattr(transformers, json.loads((Path(folder) / "config.json").read_text())["architectures"][0])
        is_packed = "compressed-tensors" in (Path(folder) / "config.json").read_text()
        options = {"quantization_config": transformers.CompressedTensorsConfig(dequantize=True)} if is_packed else {}
        model, loading = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
        missing += sorted(loading["missing_keys"])
        if is_packed:
            round_activations(model, json.loads((Path(folder) / "config.json").read_text())["quantization_config"])
        with torch.no_grad():
            np.save(f"{folder}.npy", torch.nn.Module.float(model)(torch.tensor([ids])).logits[0].numpy())
    return missing
