"""Adapters that PEFT itself makes and saves, with the logits that it gives for each, unmerged."""

import numpy as np
import peft
import torch
import transformers


def answer(adapters, ids):
    for adapter in adapters:
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained(adapter["base"], dtype=torch.float32)
        if adapter.get("new_tokens"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(adapter["base"])
            tokenizer.add_tokens(adapter["new_tokens"], special_tokens=True)
            tokenizer.save_pretrained(adapter["folder"])
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model = peft.get_peft_model(model, peft.LoraConfig(**adapter["config"])).eval()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.requires_grad:
                    parameter += adapter.get("step", 0.03) * torch.randn_like(parameter)
            np.save(f"{adapter['folder']}.npy", model(torch.tensor([ids])).logits[0].numpy())
        model.save_pretrained(adapter["folder"], safe_serialization=not adapter.get("pickled"))
