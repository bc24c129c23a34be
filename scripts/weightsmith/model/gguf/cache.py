"""The memory that llama.cpp takes for each sequence. Needs no numpy, so the host can plan with it."""

from collections.abc import Iterable
from dataclasses import dataclass

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.drafting import DRAFTED_TOKENS
from weightsmith.model.gguf.header import TensorEntry
from weightsmith.model.gguf.layer_caches import layer_caches, state_values, window_of
from weightsmith.model.gguf.names import ROPE_LISTS

BYTES_A_VALUE = 2
BYTES_A_STATE_VALUE = 4
FLOAT_CACHE = "f16"
CACHE_BITS = {FLOAT_CACHE: 16, "q8_0": 8.5, "q4_0": 4.5}
CACHE_BLOCK = 32
# A recurrent state or a sliding window can't be rewound, so llama-server keeps copies to go back to. With two, a chat
# goes on from the end or the start of its last message, and is not computed again.
CHECKPOINTS = 2
# The tokens that llama-server computes at once. A sliding window's cache holds those too.
MICRO_BATCH = 512
CONTEXT_STEP = 256


@dataclass(frozen=True)
class SequenceMemory:
    """Its sizes are those of a float16 cache."""

    bytes_a_token: int = 0
    """Of the KV cache, in the layers that attend to all tokens."""
    window: int = 0
    state_bytes: int = 0
    """Of all recurrent layers."""
    sliding_bytes_a_token: int = 0
    mtp_bytes_a_token: int = 0
    has_whole_blocks: bool = True
    """Whether the sizes of its heads let the cache be quantised."""

    @classmethod
    def of(cls, metadata: Json) -> "SequenceMemory":
        """Reads it from a GGUF's metadata."""
        own, architecture = model_keys(metadata), metadata["general.architecture"]
        layers = layer_caches(architecture, own)
        sliding = sum(layer.values for layer in layers if layer.slides)
        return cls(
            bytes_a_token=BYTES_A_VALUE * sum(layer.values for layer in layers if not (layer.slides or layer.drafts)),
            window=window_of(architecture, own) if sliding else 0,
            state_bytes=BYTES_A_STATE_VALUE * state_values(own),
            sliding_bytes_a_token=BYTES_A_VALUE * sliding,
            mtp_bytes_a_token=BYTES_A_VALUE * sum(layer.values for layer in layers if layer.drafts),
            has_whole_blocks=not any(each.key_size % CACHE_BLOCK or each.value_size % CACHE_BLOCK for each in layers),
        )

    @property
    def cache_types(self) -> list[str]:
        """Returns the types that llama.cpp can give its KV cache."""
        return list(CACHE_BITS) if self.has_whole_blocks else [FLOAT_CACHE]

    def refuse_unfit_cache(self, kv_cache: str) -> None:
        """Refuses a type of KV cache with which llama.cpp would not start."""
        if kv_cache not in self.cache_types:
            raise UserError(
                f"options.engine.kv_cache is {kv_cache}, which needs heads whose size is a multiple of {CACHE_BLOCK}. "
                "This model's is not, so leave the option out."
            )

    def allocated_bytes(self, context: int, kv_cache: str = FLOAT_CACHE, *, drafts_itself: bool = False) -> int:
        """Returns what llama.cpp sets aside for one sequence as it starts."""
        tokens = allocated(context)
        sliding = min(tokens, allocated(self.window + MICRO_BATCH))
        cache = _in_type(tokens * self.bytes_a_token + sliding * self.sliding_bytes_a_token, kv_cache)
        # To take back any number of drafted tokens, it keeps the state after each.
        for_mtp = tokens * self.mtp_bytes_a_token + DRAFTED_TOKENS * self.state_bytes
        return cache + self.state_bytes + (for_mtp if drafts_itself else 0)

    def checkpoint_bytes(self, context: int, kv_cache: str = FLOAT_CACHE) -> int:
        """Returns the size of one copy of all that can't be rewound."""
        return _in_type(min(context, self.window) * self.sliding_bytes_a_token, kv_cache) + self.state_bytes

    def bytes_for(self, context: int) -> int:
        """Returns the bytes for one sequence with llama.cpp's defaults, and with the server's checkpoints."""
        return self.allocated_bytes(context) + CHECKPOINTS * self.checkpoint_bytes(context)


def allocated(tokens: int) -> int:
    """Returns the context that llama.cpp sets aside for so many tokens."""
    return tokens + -tokens % CONTEXT_STEP


def _in_type(float_bytes: int, kv_cache: str) -> int:
    return int(float_bytes * CACHE_BITS[kv_cache] / CACHE_BITS[FLOAT_CACHE])


def tied_embedding(tensors: Iterable[TensorEntry]) -> TensorEntry | None:
    """The embedding, if it is also the head."""
    named = {tensor.name: tensor for tensor in tensors}
    return None if "output.weight" in named else named.get("token_embd.weight")


def short_context(metadata: Json, tensors: Iterable[TensorEntry]) -> int | None:
    """With LongRoPE, the context above which llama.cpp takes the long rotary factors, for short texts too."""
    is_long_rope = any(tensor.name == ROPE_LISTS["long_factor"] for tensor in tensors)
    return model_keys(metadata).get("rope.scaling.original_context_length") if is_long_rope else None


def model_keys(metadata: Json) -> Json:
    """Those below the architecture's name."""
    prefix = f"{metadata['general.architecture']}."
    return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
