"""The logits that plain transformers gives for each folder, which may be one of compressed-tensors."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers


def answer(folders, ids):
    missing = []
    for folder in folders:
        kind = getattr(transformers, json.loads((Path(folder) / "config.json").read_text())["architectures"][0])
        is_packed = "compressed-tensors" in (Path(folder) / "config.json").read_text()
        options = {"quantization_config": transformers.CompressedTensorsConfig(dequantize=True)} if is_packed else {}
        model, loading = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **options)
        missing += sorted(loading["missing_keys"])
        # The weights are rounded already, so only the activations of FP8 are left to round.
        for module in model.modules():
            module.quantization_enabled = bool(
                getattr(getattr(module, "quantization_scheme", 0), "input_activations", 0)
            )
        with torch.no_grad():
            np.save(f"{folder}.npy", torch.nn.Module.float(model)(torch.tensor([ids])).logits[0].numpy())
    return missing
