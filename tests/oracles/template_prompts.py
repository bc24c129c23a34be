"""The prompts that transformers makes of chats with each of some templates. None where a template refuses a chat."""

import transformers


def answer(folder, templates, chats):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return {name: [_prompt(tokenizer, text, chat) for chat in chats] for name, text in templates.items()}


def _prompt(tokenizer, template, chat):
    try:
        return tokenizer.apply_chat_template(**chat, chat_template=template, tokenize=False, add_generation_prompt=True)
    except Exception:
        return None
