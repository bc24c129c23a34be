"""Seeded miniatures of other architectures, built and saved by transformers itself."""

from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file


def answer(configs):
    for folder, settings in configs.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**{k: v for k, v in settings.items() if k != "quantization_config"})
        if "architectures" in settings:
            model = getattr(transformers, settings["architectures"][0])(config)
        else:
            model = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            for name, values in model.named_parameters():
                # A spread at which attention and the logits are far from uniform, so that faults show.
                if values.ndim > 1 and not name.endswith("A_log"):
                    values.normal_(0, (values[0].numel() if values.ndim > 3 else values.shape[-1]) ** -0.5)
                else:
                    values += 0.2 * torch.randn_like(values)
        model.bfloat16().save_pretrained(folder)
        _as_published(Path(folder) / "model.safetensors", settings)


def _as_published(path, settings):
    weights, text = load_file(path), settings.get("text_config", settings)
    if text.get("mtp_num_hidden_layers"):
        weights |= _multi_token_prediction(weights, text)
    if "quantization_config" in settings:
        for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
            experts, inputs, outputs = weights.pop(name).shape
            weights[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            weights[f"{name}_scales"] = torch.randint(120, 123, (experts, outputs, inputs // 32), dtype=torch.uint8)
    save_file({name: values.clone() for name, values in weights.items()}, path, {"format": "pt"})


def _multi_token_prediction(weights, text):
    """One more layer with full attention, and what joins it to the others."""
    last, width = f"layers.{text['num_hidden_layers'] - 1}.", text["hidden_size"]
    layer = {
        f"mtp.layers.0.{name.partition(last)[2]}": values.flip(0) for name, values in weights.items() if last in name
    }
    norms = {
        f"mtp.{name}.weight": torch.randn(width) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }
    added = layer | norms | {"mtp.fc.weight": torch.randn(width, 2 * width) / width**0.5}
    return {name: values.bfloat16() for name, values in added.items()}
