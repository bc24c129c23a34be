"""Adapters on every linear layer that PEFT makes and saves, and the logits of the models that it merges."""

import numpy as np
import peft
import torch
import transformers


def answer(adapters, ids):
    for adapter in adapters:
        torch.manual_seed(0)
        model = getattr(transformers, adapter["loader"]).from_pretrained(adapter["base"], dtype=torch.float32)
        linear = {name for name, module in model.named_modules() if type(module) is torch.nn.Linear}
        # PEFT refuses those that a Mamba kernel reads past the adapter, and takes experts' names for the routed ones.
        wanted = [name for name in linear if not name.endswith(("lm_head", "mixer.out_proj")) and "expert" not in name]
        config = peft.LoraConfig(r=4, lora_alpha=8, target_modules=sorted(wanted), init_lora_weights=False)
        model = peft.get_peft_model(model, config).eval()
        model.save_pretrained(adapter["folder"])
        with torch.no_grad():
            np.save(f"{adapter['folder']}.npy", model(input_ids=torch.tensor([ids])).logits[0].numpy())
