"""llama.cpp's logits in float32, by llama-cpp-python's own class."""

import numpy as np
from llama_cpp import GGML_TYPE_F32, Llama


def answer(file, text, context, output):
    exact = {
        "type_k": GGML_TYPE_F32,
        "type_v": GGML_TYPE_F32,
        "flash_attn": False,
        "n_threads": 1,
        "n_threads_batch": 1,
    }
    model = Llama(file, n_ctx=context, n_batch=context, n_ubatch=context, logits_all=True, verbose=False, **exact)
    ids = model.tokenize(text.encode())
    model.eval(ids)
    np.save(output, model.scores[: len(ids)])
    return ids
