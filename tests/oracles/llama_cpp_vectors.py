"""llama.cpp's embeddings, by llama-cpp-python's own class."""

from llama_cpp import Llama


def answer(file, texts):
    model = Llama(file, embedding=True, n_threads=1, n_threads_batch=1, verbose=False)
    return [model.embed(text, normalize=True) for text in texts]
