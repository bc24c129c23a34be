"""A model as each quantisation library saves it, with the logits that the same library then gives."""

import json
import shutil
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

GROUP = 64


def without_its_front(*packages):
    """Their `__init__` imports every model of an older transformers, and only their layers are needed."""
    for name in packages:
        sys.modules[name] = module_from_spec(find_spec(name))


def scales_and_zeros(grouped, bits):
    low, high = grouped.amin(2), grouped.amax(2)
    scales = ((high - low) / (2**bits - 2)).half().float()
    return scales, (-low / scales).round().clamp(1, 2**bits - 2)


def gptq(linear, bits):
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    order = torch.randperm(linear.in_features)
    scales, zeros = scales_and_zeros(1.3 * linear.weight[:, order].unflatten(1, (-1, GROUP)), bits)
    groups = (order.argsort() // GROUP).int()
    lowest, highest = (-zeros * scales)[:, groups], ((2**bits - 1 - zeros) * scales)[:, groups]
    linear.weight.clamp_(lowest, highest)
    layer = QuantLinear(bits, GROUP, linear.in_features, linear.out_features, True, weight_dtype=torch.float32)
    layer.pack(linear, scales, zeros, groups)
    return layer


def awq(linear, bits):
    from awq.modules.linear.gemm import WQLinear_GEMM

    scales, zeros = scales_and_zeros(1.3 * linear.weight.unflatten(1, (-1, GROUP)), bits)
    return WQLinear_GEMM.from_linear(linear, bits, GROUP, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())


def by_layers(base, folder, ids, method, bits):
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    for name, module in list(model.model.named_modules()):
        if isinstance(module, torch.nn.Linear):
            model.model.set_submodule(name, {"gptq": gptq, "awq": awq}[method](module, bits))
    state = {name: values.contiguous() for name, values in model.state_dict().items() if name != "lm_head.weight"}
    save_file(state, folder / "model.safetensors")
    stated = {"quant_method": method, "bits": bits, "group_size": GROUP, "desc_act": method == "gptq"}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": stated}
    (folder / "config.json").write_text(json.dumps(config))
    return model(torch.tensor([ids])).logits[0].numpy()


def compressed(base, folder, ids, weights):
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    layout = weights.pop("format")
    scheme = {"targets": ["Linear"], "weights": weights, "format": layout}
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"]))
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            grouped = module.weight.unflatten(1, (module.weight_scale.shape[1], -1))
            if (shared := getattr(module, "weight_global_scale", None)) is not None:
                shared.copy_(generate_gparam(grouped.min(), grouped.max()))
            scales, zeros = calculate_qparams(
                grouped.amin(2), grouped.amax(2), module.quantization_scheme.weights, shared
            )
            module.weight_scale.copy_(scales)
            if hasattr(module, "weight_zero_point"):
                module.weight_zero_point.copy_(zeros)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=layout)
    compressor.compress_model(model)
    state = {name: values.contiguous() for name, values in model.state_dict().items() if name != "lm_head.weight"}
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    compressor.update_config(str(folder))
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    loaded.hf_quantizer.compressor.decompress_model(loaded)
    # The 4-bit floats come out as bfloat16.
    return torch.nn.Module.float(loaded)(torch.tensor([ids])).logits[0].numpy()


def mlx(base, folder, ids, bits):
    import mlx.core as mx
    import mlx_lm

    def bits_of(name, *_):
        return {"bits": 6, "group_size": 32, "mode": "affine"} if name.endswith("down_proj") else True

    shutil.rmtree(folder)
    mlx_lm.convert(base, str(folder), True, GROUP, bits, dtype="float32", quant_predicate=bits_of)
    return np.array(mlx_lm.load(str(folder))[0](mx.array([ids]))[0])


def answer(base, cases, ids):
    without_its_front("auto_gptq", "awq")
    torch.manual_seed(0)
    for folder, (library, *settings) in cases.items():
        shutil.copytree(base, folder)
        with torch.no_grad():
            logits = {"layers": by_layers, "compressed": compressed, "mlx": mlx}[library](
                base, Path(folder), ids, *settings
            )
        np.save(f"{folder}.npy", logits)
