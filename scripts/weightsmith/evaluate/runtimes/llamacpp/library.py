"""libllama through llama-cpp-python. llama.cpp's programs can't give logits for chosen ids, or say where they stop."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.records.verdict import CheckFailed

WARNING_AND_ERROR = (3, 4)

_complaints: deque[str] = deque(maxlen=4)


def _log(level: int, text: bytes, _: Any) -> None:
    if level in WARNING_AND_ERROR:
        _complaints.append(text.decode(errors="replace").strip())
        print(_complaints[-1], file=sys.stderr)


LOG_CALLBACK = llama.llama_log_callback(_log)


def refusal(action: str) -> CheckFailed:
    return CheckFailed("runs in llama.cpp", f"llama.cpp can't {action}: {' '.join(_complaints)}")


class Runtime:
    """With `exact`, a batch of 32 tokens or more is computed in float32 throughout."""

    def __init__(self, path: Path, threads: int, *, exact: bool) -> None:
        self.threads, self._exact = threads, exact
        llama.llama_log_set(LOG_CALLBACK, None)
        llama.llama_backend_init()
        params = llama.llama_model_default_params()
        # Repacked weights bypass BLAS, and their kernels round the activations to 8 bits.
        params.n_gpu_layers, params.use_extra_bufts = 0, not exact
        self.model = llama.llama_model_load_from_file(bytes(path), params)
        if not self.model:
            raise refusal("load the file")
        self._vocabulary = llama.llama_model_get_vocab(self.model)
        self._size: int = llama.llama_vocab_n_tokens(self._vocabulary)
        self.input_width: int = llama.llama_model_n_embd_inp(self.model)

    def close(self) -> None:
        llama.llama_model_free(self.model)

    def stop_ids(self) -> list[int]:
        return [id_ for id_ in range(self._size) if llama.llama_vocab_is_eog(self._vocabulary, id_)]

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        ids = (llama.llama_token * (3 * len(data) + 8))()
        count = llama.llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), True, True)
        return list(ids[:count])

    @contextmanager
    def context(self, length: int, batch: int, **settings: Any) -> Iterator[int]:
        """`settings` are further fields of llama_context_params."""
        params = llama.llama_context_default_params()
        params.n_ctx, params.n_batch, params.n_ubatch = length, batch, batch
        params.n_threads = params.n_threads_batch = self.threads
        if self._exact:
            params.type_k = params.type_v = llama.GGML_TYPE_F32
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        for name, value in settings.items():
            setattr(params, name, value)
        if not (context := llama.llama_init_from_model(self.model, params)):
            raise refusal("make a context")
        try:
            yield context
        finally:
            llama.llama_free(context)

    def decode(self, context: int, ids: Sequence[int], start: int) -> Logits:
        """The logits of every position, which last until the context is next used."""
        _evaluate(context, ids, start)
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (len(ids), self._size))

    def embed(self, ids: Sequence[int]) -> Logits:
        """Pooled as the file says."""
        with self.context(len(ids), len(ids), embeddings=True) as context:
            _evaluate(context, ids, 0)
            if not (pooled := llama.llama_get_embeddings_seq(context, 0)):
                raise CheckFailed("pooling", "llama.cpp finds no pooling in the file, so it gives no text one vector.")
            return np.ctypeslib.as_array(pooled, (llama.llama_model_n_embd_out(self.model),)).copy()


def _evaluate(context: int, ids: Sequence[int], start: int) -> None:
    batch = llama.llama_batch_init(len(ids), 0, 1)
    batch.n_tokens = len(ids)
    for index, id_ in enumerate(ids):
        batch.token[index], batch.pos[index], batch.logits[index] = id_, start + index, True
        batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
    status = llama.llama_decode(context, batch)
    llama.llama_batch_free(batch)
    if status:
        raise refusal("decode the text")
