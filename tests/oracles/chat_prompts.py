"""The prompts that transformers makes of chats, as text and as ids."""

import transformers


def answer(folder, chats, tools=None, open_turn=True):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [
        tokenizer.apply_chat_template(chat, tools=tools, tokenize=False, add_generation_prompt=open_turn)
        for chat in chats
    ]
    return [{"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)} for text in texts]
