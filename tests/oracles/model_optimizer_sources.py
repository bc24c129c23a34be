"""A model as NVIDIA's Model Optimizer quantises and exports it, with the logits that its own code gives the weights."""

import copy
import shutil
from pathlib import Path

import modelopt.torch.quantization as mtq
import numpy as np
import torch
import transformers
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.export.unified_export_hf import requantize_resmooth_fused_llm_layers
from modelopt.torch.quantization.qtensor import MXFP4QTensor, MXFP8QTensor, NVFP4QTensor
from safetensors.torch import load_file

# Its simulation of these needs a GPU, so the exported tensors go through its dequantisers instead.
BLOCK_FORMATS = {"NVFP4": NVFP4QTensor, "MXFP4": MXFP4QTensor, "MXFP8": MXFP8QTensor}


def answer(cases, ids):
    """Each case is a base, the name of one of its recipes, and a folder to write."""
    text = torch.tensor([ids])
    torch.set_grad_enabled(False)
    for base, recipe, folder in cases:
        model, kind = loaded(base), BLOCK_FORMATS.get(recipe.partition("_")[0])
        settings = copy.deepcopy(getattr(mtq, recipe))
        mtq.quantize(model, settings | ({"algorithm": "max"} if kind else {}), lambda model: model(text))
        if not kind:
            simulated = without_rounded_activations(model, text)
        export_hf_checkpoint(model, export_dir=folder)
        logits = dequantized(base, folder, kind)(text).logits if kind else simulated
        np.save(f"{folder}.npy", logits[0].numpy())
        for path in Path(base).glob("tokenizer*"):
            shutil.copy(path, folder)


def loaded(base):
    return transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32).eval()


def without_rounded_activations(model, text):
    # As the export will: matrices that read one input get common scales.
    requantize_resmooth_fused_llm_layers(model)
    inputs = [module for name, module in model.named_modules() if name.endswith("proj.input_quantizer")]
    for quantizer in inputs:
        quantizer.disable_quant()
    logits = model(text).logits
    for quantizer in inputs:
        quantizer.enable_quant()
    return logits


def dequantized(base, folder, kind):
    model, stored = loaded(base), load_file(f"{folder}/model.safetensors")
    for name, weight in model.named_parameters():
        if (scales := stored.get(f"{name}_scale")) is not None:
            weight.copy_(
                kind(weight.shape, torch.float32, stored[name]).dequantize(
                    scale=scales.reshape(-1, 1) if kind is MXFP4QTensor else scales,
                    double_scale=stored.get(f"{name}_scale_2"),
                    block_sizes={-1: weight.shape[1] // scales.shape[1]},
                )
            )
    return model
