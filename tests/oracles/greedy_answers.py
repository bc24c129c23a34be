"""What transformers answers to each chat alone, on the given day, since templates can print the date."""

from datetime import datetime
from unittest.mock import patch

import torch
import transformers


def answer(folder, chats, tokens, day):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    answers = []
    for chat in chats:
        with patch("transformers.utils.chat_template_utils.datetime") as clock:
            clock.now.return_value = datetime.fromisoformat(day)
            given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**given, do_sample=False, max_new_tokens=tokens)[0, given["input_ids"].shape[1] :]
        answers.append(ids.tolist())
    return answers
