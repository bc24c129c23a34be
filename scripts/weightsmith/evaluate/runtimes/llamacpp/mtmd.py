"""libmtmd, which turns an image into tokens. Its programs show no image embeddings."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np
from llama_cpp import mtmd_cpp as mtmd

from weightsmith.evaluate.reference.picture import Pixels
from weightsmith.evaluate.reference.vision_records import Embeddings, ObservedVision
from weightsmith.evaluate.runtimes.llamacpp.library import LOG_CALLBACK, Runtime, refusal

MARKER: str = mtmd.mtmd_default_marker().decode()


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    """Each slice of the image is one negative number: minus its count of tokens."""
    slices: list[Any]


class Projector:
    """With `image_tokens`, one that picks an image's resolution is told to give that many."""

    def __init__(self, runtime: Runtime, path: Path, image_tokens: int = 0) -> None:
        mtmd.mtmd_log_set(LOG_CALLBACK, None)
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.print_timings, params.warmup = runtime.on_gpu, False, False
        params.n_threads, params.flash_attn_type = runtime.threads, llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if image_tokens:
            # With room for its rounding.
            params.image_min_tokens, params.image_max_tokens = image_tokens - 1, image_tokens + 1
        self._width, self._context = runtime.input_width, mtmd.mtmd_init_from_file(bytes(path), runtime.model, params)
        if not self._context:
            raise refusal("load the projector")

    def close(self) -> None:
        """Frees the projector."""
        mtmd.mtmd_free(self._context)

    def prompt(self, pixels: Pixels, text: str = MARKER) -> Prompt:
        """Cuts a picture into slices, and returns them with the token ids around them."""
        data = np.ascontiguousarray(pixels).ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        bitmap = mtmd.mtmd_bitmap_p_ctypes(mtmd.mtmd_bitmap_init(pixels.shape[1], pixels.shape[0], data))
        chunks, given = (
            mtmd.mtmd_input_chunks_init(),
            mtmd.mtmd_input_text(text.encode(), len(text.encode()), False, True),
        )
        if mtmd.mtmd_tokenize(self._context, chunks, given, bitmap, 1):
            raise refusal("cut an image into slices")
        prompt = Prompt([], [])
        for index in range(mtmd.mtmd_input_chunks_size(chunks)):
            chunk = mtmd.mtmd_input_chunks_get(chunks, index)
            count = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                prompt.ids.extend(mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())[:count])
            else:
                prompt.ids.append(-count)
                prompt.slices.append(chunk)
        return prompt

    def embed(self, image_slice: Any) -> Embeddings:
        """Returns the embeddings of one slice, a row for each of its tokens."""
        if mtmd.mtmd_encode_chunk(self._context, image_slice):
            raise refusal("encode an image")
        shape = (mtmd.mtmd_input_chunk_get_n_tokens(image_slice), self._width)
        return np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._context), shape).copy()

    def see(self, pixels: Pixels, *, with_overview: bool = False) -> ObservedVision:
        """Embeds a picture for MiniCPM-V. Its overview is resampled, which no two programs do alike."""
        prompt = self.prompt(pixels)
        chosen = prompt.slices if with_overview else prompt.slices[1:]
        return ObservedVision(np.array(prompt.ids), np.array([self.embed(each) for each in chosen]))
