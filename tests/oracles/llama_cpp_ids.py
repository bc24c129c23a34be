"""The ids that llama.cpp gives with the vocabulary of each file."""

import ctypes

from weightsmith.evaluate.runtimes.llamacpp.library import SIGNATURES, load


def answer(files, texts):
    library, found = load("libllama.so", SIGNATURES), []
    params, ids = library.llama_model_default_params(), (ctypes.c_int32 * 1000)()
    params.vocab_only = True
    for file in files:
        vocabulary = library.llama_model_get_vocab(library.llama_model_load_from_file(file.encode(), params))
        encoded = (text.encode() for text in texts)
        found.append(
            [
                ids[: library.llama_tokenize(vocabulary, data, len(data), ids, len(ids), False, False)]
                for data in encoded
            ]
        )
    return found
