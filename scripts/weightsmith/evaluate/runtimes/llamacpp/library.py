"""libllama through ctypes. Its programs can't give logits for chosen ids, or say where they stop."""

import ctypes
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int8, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.records.verdict import CheckFailed

TYPE_F32 = 0
FLASH_ATTENTION_OFF = 0
WARNING_AND_ERROR = (3, 4)


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class ModelParams(ctypes.Structure):
    _fields_ = fields(
        (c_void_p, "devices tensor_buft_overrides"),
        (c_int32, "n_gpu_layers split_mode main_gpu"),
        (c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
        (
            c_bool,
            "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts no_host no_alloc",
        ),
    )


class ContextParams(ctypes.Structure):
    _fields_ = fields(
        (c_uint32, "n_ctx n_batch n_ubatch n_seq_max"),
        (c_int32, "n_threads n_threads_batch rope_scaling_type pooling_type attention_type flash_attn_type"),
        (
            c_float,
            "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow",
        ),
        (c_uint32, "yarn_orig_ctx"),
        (c_float, "defrag_thold"),
        (c_void_p, "cb_eval cb_eval_user_data"),
        (c_int32, "type_k type_v"),
        (c_void_p, "abort_callback abort_callback_data"),
        (c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
        (c_void_p, "samplers"),
        (c_size_t, "n_samplers"),
    )


class Batch(ctypes.Structure):
    _fields_ = fields((c_int32, "n_tokens"), (c_void_p, "token embd pos n_seq_id seq_id logits"))


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "llama_backend_init": (None,),
    "llama_log_set": (None, c_void_p, c_void_p),
    "llama_model_default_params": (ModelParams,),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_model_free": (None, c_void_p),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_n_embd": (c_int32, c_void_p),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_vocab_is_eog": (c_bool, c_void_p, c_int32),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "llama_context_default_params": (ContextParams,),
    "llama_init_from_model": (c_void_p, c_void_p, ContextParams),
    "llama_free": (None, c_void_p),
    "llama_decode": (c_int32, c_void_p, Batch),
    "llama_get_logits": (POINTER(c_float), c_void_p),
}

_complaints: deque[str] = deque(maxlen=4)


def _log(level: int, text: bytes, _: Any) -> None:
    if level in WARNING_AND_ERROR:
        _complaints.append(text.decode(errors="replace").strip())
        print(_complaints[-1], file=sys.stderr)


LOG_CALLBACK = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)(_log)


def load(file: str, signatures: dict[str, tuple[Any, ...]]) -> Any:
    """A signature is the result's type, and then those of the arguments."""
    library = ctypes.CDLL(str(Path(sys.prefix) / "lib" / file))
    for name, (result, *arguments) in signatures.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    return library


@cache
def _library() -> Any:
    library = load("libllama.so", SIGNATURES)
    model, context = library.llama_model_default_params(), library.llama_context_default_params()
    if (model.use_extra_bufts, model.no_alloc, context.n_ubatch, context.type_v) != (True, False, 512, 1):
        raise RuntimeError("The structures in this module do not match the image's llama.h.")
    library.llama_log_set(LOG_CALLBACK, None)
    library.llama_backend_init()
    return library


def refusal(action: str) -> CheckFailed:
    return CheckFailed("runs in llama.cpp", f"llama.cpp can't {action}: {' '.join(_complaints)}")


class Runtime:
    """With `exact`, a batch of 32 tokens or more is computed in float32 throughout."""

    def __init__(self, path: Path, threads: int, *, exact: bool) -> None:
        self.threads, self._exact = threads, exact
        params = _library().llama_model_default_params()
        # Repacked weights bypass BLAS, and their kernels round the activations to 8 bits.
        params.n_gpu_layers, params.use_extra_bufts = 0, not exact
        self.model = _library().llama_model_load_from_file(bytes(path), params)
        if not self.model:
            raise refusal("load the file")
        self._vocabulary = _library().llama_model_get_vocab(self.model)
        self._size: int = _library().llama_vocab_n_tokens(self._vocabulary)
        self.width: int = _library().llama_model_n_embd(self.model)

    def close(self) -> None:
        _library().llama_model_free(self.model)

    def stop_ids(self) -> list[int]:
        return [id_ for id_ in range(self._size) if _library().llama_vocab_is_eog(self._vocabulary, id_)]

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        ids = (c_int32 * (3 * len(data) + 8))()
        count = _library().llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), True, True)
        return list(ids[:count])

    @contextmanager
    def context(self, length: int, batch: int) -> Iterator[int]:
        params = _library().llama_context_default_params()
        params.n_ctx, params.n_batch, params.n_ubatch = length, batch, batch
        params.n_threads = params.n_threads_batch = self.threads
        if self._exact:
            params.type_k, params.type_v, params.flash_attn_type = TYPE_F32, TYPE_F32, FLASH_ATTENTION_OFF
        if not (context := _library().llama_init_from_model(self.model, params)):
            raise refusal("make a context")
        try:
            yield context
        finally:
            _library().llama_free(context)

    def decode(self, context: int, ids: Sequence[int], start: int) -> Logits:
        """The logits of every position, which last until the context is next used."""
        count = len(ids)
        arrays: dict[str, Any] = {
            "token": (c_int32 * count)(*ids),
            "pos": (c_int32 * count)(*range(start, start + count)),
            "logits": (c_int8 * count)(*[1] * count),
        }
        batch = Batch(count, **{name: ctypes.addressof(array) for name, array in arrays.items()})
        if _library().llama_decode(context, batch):
            raise refusal("decode the text")
        return np.ctypeslib.as_array(_library().llama_get_logits(context), (count, self._size))
