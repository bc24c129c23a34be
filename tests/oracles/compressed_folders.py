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
        # The gate's figures are without rounded activations.
        for module in model.modules():
            module.quantization_enabled = False
        with torch.no_grad():
            np.save(f"{folder}.npy", torch.nn.Module.float(model)(torch.tensor([ids])).logits[0].numpy())
    return unloaded
