"""Seeded miniatures of other architectures, built and saved by transformers itself."""

import torch
import transformers


def answer(configs):
    for folder, settings in configs.items():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**settings))
        with torch.no_grad():
            for name, values in model.named_parameters():
                # A spread at which attention and the logits are far from uniform, so that faults show.
                if values.ndim > 1 and not name.endswith("A_log"):
                    values.normal_(0, values.shape[-1] ** -0.5)
                else:
                    values += 0.2 * torch.randn_like(values)
        model.bfloat16().save_pretrained(folder)
