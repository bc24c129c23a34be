"""libllama through llama-cpp-python. llama.cpp's programs can't give logits for chosen ids, or say where they stop."""

import ctypes
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.answers import Question, greedy_answer
from weightsmith.model.gguf.cache import FLOAT_CACHE, allocated
from weightsmith.model.gguf.tensor_types import TYPE_NUMBERS
from weightsmith.records.verdict import CheckFailed

RUNS = "runs in llama.cpp"
WARNING_AND_ERROR = (3, 4)
ALL_LAYERS = -1
MOST_BYTES_A_TOKEN = 256
LONGEST_TOKEN = 4096
# Each takes two rows of logits in llama.cpp and one of the reference's: 1.5 MB with Llama 3's vocabulary.
MOST_TOKENS_AT_ONCE = 256

_complaints: deque[str] = deque(maxlen=4)


class Token(NamedTuple):
    id: int
    position: int
    wants_logits: bool = True
    sequence: int = 0


def cache_settings(kv_cache: str) -> dict[str, int]:
    """Returns the settings of a context with this type of KV cache. There are none for float16, the default."""
    return {} if kv_cache == FLOAT_CACHE else dict.fromkeys(("type_k", "type_v"), TYPE_NUMBERS[kv_cache.upper()])


def _log(level: int, text: bytes, _: Any) -> None:
    if level in WARNING_AND_ERROR:
        _complaints.append(text.decode(errors="replace").strip())
        print(_complaints[-1], file=sys.stderr)


LOG_CALLBACK = llama.llama_log_callback(_log)


def refusal(action: str) -> CheckFailed:
    """Returns the failure of an action, with llama.cpp's last complaints."""
    return CheckFailed(RUNS, f"llama.cpp can't {action}: {' '.join(_complaints)}")


@contextmanager
def _without_blas() -> Iterator[None]:
    """A context takes every backend that is registered when it is made."""
    # By its name alone, which gives the one that libllama has loaded.
    ggml = ctypes.CDLL("libggml.so")
    ggml.ggml_backend_reg_by_name.restype = ctypes.c_void_p
    blas = ctypes.c_void_p(ggml.ggml_backend_reg_by_name(b"BLAS"))
    if not blas:
        yield
        return
    ggml.ggml_backend_unload(blas)
    try:
        yield
    finally:
        ggml.ggml_backend_register(blas)


class Runtime:
    """With `exact`, a batch of 32 tokens or more is computed in float32 throughout.

    Otherwise it runs as a usual build does: with a float16 cache, and activations rounded to suit the weights' type.
    """

    def __init__(self, path: Path, threads: int, *, exact: bool, on_gpu: bool = False, repacks: bool = True) -> None:
        self.threads, self._exact, self.on_gpu = threads, exact, on_gpu
        llama.llama_log_set(LOG_CALLBACK, None)
        llama.llama_backend_init()
        # llama.cpp itself would go on with the CPU.
        if on_gpu and not llama.llama_supports_gpu_offload():
            raise refusal("find the GPU")
        params = llama.llama_model_default_params()
        # Repacked weights bypass BLAS, and their kernels round the activations to 8 bits.
        params.n_gpu_layers, params.use_extra_bufts = ALL_LAYERS if on_gpu else 0, repacks and not exact
        self.model = llama.llama_model_load_from_file(bytes(path), params)
        if not self.model:
            raise refusal("load the file")
        self._vocabulary = llama.llama_model_get_vocab(self.model)
        self.size: int = llama.llama_vocab_n_tokens(self._vocabulary)
        self.input_width: int = llama.llama_model_n_embd_inp(self.model)
        self.sliding_window: int = llama.llama_model_n_swa(self.model)

    def close(self) -> None:
        """Frees the model."""
        llama.llama_model_free(self.model)

    def stop_ids(self) -> list[int]:
        """Returns every token at which llama.cpp ends a generation."""
        return [id_ for id_ in range(self.size) if llama.llama_vocab_is_eog(self._vocabulary, id_)]

    def tokenize(self, text: str) -> list[int]:
        """Returns a text's ids, with its special tokens parsed and any BOS or EOS added."""
        data = text.encode()
        ids = (llama.llama_token * (3 * len(data) + 8))()
        count = llama.llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), True, True)
        return list(ids[:count])

    def detokenize(self, ids: list[int]) -> str:
        """Returns the text of these ids, less the special tokens."""
        text, tokens = ctypes.create_string_buffer(MOST_BYTES_A_TOKEN * len(ids) + 1), llama.llama_token * len(ids)
        length = llama.llama_detokenize(self._vocabulary, tokens(*ids), len(ids), text, len(text), False, False)
        return text.raw[:length].decode(errors="replace")

    def pieces(self) -> Iterator[bytes]:
        """Yields the bytes of each token, special ones included."""
        text = ctypes.create_string_buffer(LONGEST_TOKEN)
        for id_ in range(self.size):
            length = llama.llama_token_to_piece(self._vocabulary, id_, text, len(text), 0, True)
            yield ctypes.string_at(text, max(length, 0))

    @contextmanager
    def context(self, length: int, batch: int, **settings: Any) -> Iterator[int]:
        """Makes a context for the block. `settings` are further fields of llama_context_params."""
        params = llama.llama_context_default_params()
        params.n_ctx, params.n_batch, params.n_ubatch = length, batch, batch
        params.n_threads = params.n_threads_batch = self.threads
        if self._exact:
            params.type_k = params.type_v = llama.GGML_TYPE_F32
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        for name, value in settings.items():
            setattr(params, name, value)
        with nullcontext() if self._exact else _without_blas():
            context = llama.llama_init_from_model(self.model, params)
        if not context:
            raise refusal("make a context")
        try:
            yield context
        finally:
            llama.llama_free(context)

    def decode(self, context: int, ids: Sequence[int], start: int) -> Logits:
        """Returns the logits of every position, which last until the context is next used."""
        return self.decode_tokens(context, [Token(id_, start + number) for number, id_ in enumerate(ids)])

    def decode_tokens(self, context: int, tokens: Sequence[Token]) -> Logits:
        """Runs one batch, and returns the logits of the tokens that want them."""
        _evaluate(context, tokens)
        wanted = sum(token.wants_logits for token in tokens)
        if not wanted:
            return np.empty((0, self.size), np.float32)
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (wanted, self.size))

    def answer(self, question: Question, **settings: Any) -> list[int]:
        """Generates a greedy answer in a context of its own."""
        length = allocated(len(question.ids) + question.most_tokens)
        with self.context(length, len(question.ids), **settings) as context:
            return greedy_answer(question, lambda ids, position: self.decode(context, ids, position)[-1])

    def embed(self, ids: Sequence[int]) -> Logits:
        """Returns a text's vector, pooled as the file says. A reranker gives the chance of each answer."""
        with self.context(len(ids), len(ids), embeddings=True) as context:
            _evaluate(context, [Token(id_, position) for position, id_ in enumerate(ids)])
            if not (pooled := llama.llama_get_embeddings_seq(context, 0)):
                raise CheckFailed(
                    "pooling", "llama.cpp finds no pooling type in the file, so it can't compute one vector for a text."
                )
            ranks = llama.llama_pooling_type(context) == llama.LLAMA_POOLING_TYPE_RANK
            width = (llama.llama_model_n_cls_out if ranks else llama.llama_model_n_embd_out)(self.model)
            return np.ctypeslib.as_array(pooled, (width,)).copy()


def _evaluate(context: int, tokens: Sequence[Token]) -> None:
    batch = llama.llama_batch_init(len(tokens), 0, 1)
    batch.n_tokens = len(tokens)
    for index, token in enumerate(tokens):
        batch.token[index], batch.pos[index], batch.logits[index] = token.id, token.position, token.wants_logits
        batch.n_seq_id[index], batch.seq_id[index][0] = 1, token.sequence
    status = llama.llama_decode(context, batch)
    llama.llama_batch_free(batch)
    if status:
        raise refusal("decode the text")
