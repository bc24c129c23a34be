"""libmtmd through ctypes. Its programs show no image embeddings."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from weightsmith.evaluate.reference.picture import Pixels
from weightsmith.evaluate.reference.vision_records import Embeddings, ObservedVision
from weightsmith.evaluate.runtimes.llamacpp.library import (
    FLASH_ATTENTION_OFF,
    LOG_CALLBACK,
    Runtime,
    fields,
    load,
    refusal,
)

TEXT_CHUNK = 0


class ContextParams(ctypes.Structure):
    _fields_ = fields(
        (c_bool, "use_gpu print_timings"),
        (c_int32, "n_threads"),
        (c_char_p, "image_marker media_marker"),
        (c_int32, "flash_attn_type"),
        (c_bool, "warmup"),
        (c_int32, "image_min_tokens image_max_tokens"),
        (c_void_p, "cb_eval cb_eval_user_data"),
    )


class Text(ctypes.Structure):
    _fields_ = fields((c_char_p, "text"), (c_bool, "add_special parse_special"))


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "mtmd_log_set": (None, c_void_p, c_void_p),
    "mtmd_context_params_default": (ContextParams,),
    "mtmd_init_from_file": (c_void_p, c_char_p, c_void_p, ContextParams),
    "mtmd_free": (None, c_void_p),
    "mtmd_bitmap_init": (c_void_p, c_uint32, c_uint32, c_char_p),
    "mtmd_input_chunks_init": (c_void_p,),
    "mtmd_tokenize": (c_int32, c_void_p, c_void_p, POINTER(Text), POINTER(c_void_p), c_size_t),
    "mtmd_input_chunks_size": (c_size_t, c_void_p),
    "mtmd_input_chunks_get": (c_void_p, c_void_p, c_size_t),
    "mtmd_input_chunk_get_type": (c_int32, c_void_p),
    "mtmd_input_chunk_get_n_tokens": (c_size_t, c_void_p),
    "mtmd_input_chunk_get_tokens_text": (POINTER(c_int32), c_void_p, POINTER(c_size_t)),
    "mtmd_encode_chunk": (c_int32, c_void_p, c_void_p),
    "mtmd_get_output_embd": (POINTER(c_float), c_void_p),
}


@cache
def _library() -> Any:
    library = load("libmtmd.so", SIGNATURES)
    params = library.mtmd_context_params_default()
    if (params.media_marker, params.image_max_tokens) != (b"<__media__>", -1):
        raise RuntimeError("The structures in this module do not match the image's mtmd.h.")
    library.mtmd_log_set(LOG_CALLBACK, None)
    return library


def see(runtime: Runtime, projector: Path, pixels: Pixels, *, with_overview: bool = False) -> ObservedVision:
    """The overview is a resampled image, and no two programs resample alike."""
    library = _library()
    params = library.mtmd_context_params_default()
    params.use_gpu = params.print_timings = params.warmup = False
    params.n_threads, params.flash_attn_type = runtime.threads, FLASH_ATTENTION_OFF
    if not (context := library.mtmd_init_from_file(bytes(projector), runtime.model, params)):
        raise refusal("load the projector")
    try:
        prompt: list[int] = []
        slices = []
        for chunk in _chunks(context, params.media_marker, pixels):
            count = library.mtmd_input_chunk_get_n_tokens(chunk)
            if library.mtmd_input_chunk_get_type(chunk) == TEXT_CHUNK:
                prompt += library.mtmd_input_chunk_get_tokens_text(chunk, c_size_t())[:count]
            else:
                prompt.append(-count)
                slices.append((chunk, count))
        chosen = slices if with_overview else slices[1:]
        embeddings = [_encode(context, *each, runtime.width) for each in chosen]
        return ObservedVision(np.array(prompt), np.array(embeddings))
    finally:
        library.mtmd_free(context)


def _chunks(context: int, marker: bytes, pixels: Pixels) -> list[int]:
    library = _library()
    bitmap = c_void_p(library.mtmd_bitmap_init(pixels.shape[1], pixels.shape[0], pixels.tobytes()))
    chunks = library.mtmd_input_chunks_init()
    if library.mtmd_tokenize(context, chunks, Text(marker, False, True), bitmap, 1):
        raise refusal("cut an image into slices")
    return [library.mtmd_input_chunks_get(chunks, index) for index in range(library.mtmd_input_chunks_size(chunks))]


def _encode(context: int, chunk: int, tokens: int, width: int) -> Embeddings:
    if _library().mtmd_encode_chunk(context, chunk):
        raise refusal("encode an image")
    return np.ctypeslib.as_array(_library().mtmd_get_output_embd(context), (tokens, width)).copy()
