"""What trtllm-serve asks transformers of its tokenizer's folder, for each chat."""

import transformers


def answer(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], tokenize=False)
    return transformers.AutoConfig.from_pretrained(folder).model_type, prompt
