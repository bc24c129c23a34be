"""What a user of transformers and compressed-tensors gets from each folder."""

import numpy as np
import torch
import transformers


def answer(folders, ids):
    unloaded = []
    for folder in folders:
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        unloaded += [*loading["missing_keys"], *loading["unexpected_keys"]]
        model.hf_quantizer.compressor.decompress_model(model)
        # The weights are rounded already, so only the activations of FP8 are left to round.
        for module in model.modules():
            module.quantization_enabled = bool(
                getattr(getattr(module, "quantization_scheme", 0), "input_activations", 0)
            )
        with torch.no_grad():
            np.save(f"{folder}.npy", torch.nn.Module.float(model)(torch.tensor([ids])).logits[0].numpy())
    return unloaded
