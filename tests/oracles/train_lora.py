"""Trains LoRA adapters with PEFT, until each gives the answers of its rows."""

import peft
import torch
import transformers

MOST_STEPS, LEARNT = 600, 0.02


def batch_of(tokenizer, rows):
    prompts, answers = [], []
    for row in rows:
        chat = [{"role": "user", "content": row["prompt"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        prompts.append(tokenizer.encode(prompt, add_special_tokens=False))
        answers.append([*tokenizer.encode(row["expected"], add_special_tokens=False), tokenizer.eos_token_id])
    width = max(len(prompt) + len(answer) for prompt, answer in zip(prompts, answers, strict=True))
    ids, labels = torch.zeros(len(rows), width, dtype=torch.long), torch.full((len(rows), width), -100)
    for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        ids[number, : len(prompt) + len(answer)] = torch.tensor(prompt + answer)
        labels[number, len(prompt) : len(prompt) + len(answer)] = torch.tensor(answer)
    return ids, labels


def answer(base, base_name, versions, rate, layers=None):
    """Takes each version's rows by its folder. A later one is trained on from the one before it."""
    from weightsmith.evaluate.reference import chat  # noqa: F401  (fixes the day that a template prints)

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    modules = ["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]
    model = peft.get_peft_model(
        model, peft.LoraConfig(r=16, lora_alpha=32, target_modules=modules, layers_to_transform=layers)
    )
    model.peft_config["default"].base_model_name_or_path = base_name
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], rate)
    for folder, rows in versions.items():
        ids, labels = batch_of(tokenizer, rows)
        scored = (labels[:, 1:] >= 0).any(dim=0).nonzero()[:, 0]
        for _ in range(MOST_STEPS):
            logits = model(input_ids=ids, logits_to_keep=scored).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, scored + 1].flatten())
            if loss < LEARNT:
                break
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert loss < LEARNT, loss
        model.save_pretrained(folder, save_embedding_layers=False)
