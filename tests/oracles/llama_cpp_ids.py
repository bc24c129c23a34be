"""The ids that llama.cpp gives with the vocabulary of each file, by llama-cpp-python's own class."""

from llama_cpp import Llama


def answer(files, texts, framed=False):
    vocabularies = (Llama(file, vocab_only=True, verbose=False) for file in files)
    return [[each.tokenize(text.encode(), add_bos=framed) for text in texts] for each in vocabularies]
