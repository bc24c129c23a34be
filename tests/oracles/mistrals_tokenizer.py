"""The ids of mistral-common."""

from mistral_common.tokens.tokenizers.tekken import Tekkenizer


def answer(path, strings):
    tokenizer = Tekkenizer.from_file(path)
    special = {tokenizer.id_to_piece(id_): id_ for id_ in range(tokenizer.num_special_tokens)}
    return {"ids": [tokenizer.encode(text, bos=True, eos=False) for text in strings], "special": special}
