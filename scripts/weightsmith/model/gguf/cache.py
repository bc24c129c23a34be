"""The memory that llama.cpp takes beside a GGUF's own size. Needs no numpy, so the host can plan with it."""

from collections.abc import Iterable
from dataclasses import dataclass

from weightsmith.base.jsonfiles import Json
from weightsmith.model.gguf.header import TensorEntry

BYTES_A_VALUE = 2
BYTES_A_STATE_VALUE = 4
# A recurrent state or a sliding window can't be rewound, so llama-server keeps copies to go back to. With two, a chat
# goes on from the end or the start of its last message, and is not computed again.
CHECKPOINTS = 2
# A sliding window's cache also holds a batch of 512 tokens, and is padded to a multiple of 256.
WINDOW_MARGIN = 768


@dataclass(frozen=True)
class SequenceMemory:
    bytes_a_token: int = 0
    """Of the KV cache, in the layers that are not known to slide a window."""
    window: int = 0
    state_bytes: int = 0
    """Of all recurrent layers."""
    sliding_bytes_a_token: int = 0

    @classmethod
    def of(cls, metadata: Json) -> "SequenceMemory":
        """Reads it from a GGUF's metadata."""
        own = model_keys(metadata)
        # llama.cpp ignores Phi-3's window.
        window = own.get("attention.sliding_window", 0) if metadata["general.architecture"] != "phi3" else 0
        whole, sliding = _cache_bytes_a_token(own)
        return cls(whole, window, _state_bytes(own), sliding)

    def bytes_for(self, context: int) -> int:
        """Returns the bytes for one sequence, with the server's checkpoints."""
        sliding = min(context, self.window + WINDOW_MARGIN) + CHECKPOINTS * min(context, self.window)
        # Where a GGUF does not say which layers slide, each counts as the larger kind.
        others = context if self.sliding_bytes_a_token else max(context, sliding)
        cache = others * self.bytes_a_token + sliding * self.sliding_bytes_a_token
        return cache + (1 + CHECKPOINTS) * self.state_bytes


def tied_embedding(tensors: Iterable[TensorEntry]) -> TensorEntry | None:
    """The embedding, if it is also the head."""
    named = {tensor.name: tensor for tensor in tensors}
    return None if "output.weight" in named else named.get("token_embd.weight")


def model_keys(metadata: Json) -> Json:
    """Those below the architecture's name."""
    prefix = f"{metadata['general.architecture']}."
    return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}


def _cache_bytes_a_token(own: Json) -> tuple[int, int]:
    """Of the other layers, and of those known to slide. A recurrent one has no heads, or an interval skips it."""
    layers, heads = own["block_count"], own.get("attention.head_count", 0)
    kv_heads, slides = own.get("attention.head_count_kv", heads), own.get("attention.sliding_window_pattern")
    most_heads = max(heads) if isinstance(heads, list) else heads
    keys = own.get("attention.key_length", own["embedding_length"] // max(most_heads, 1))
    sizes = keys + own.get("attention.value_length", keys)
    sliding_sizes = own.get("attention.key_length_swa", 0) + own.get("attention.value_length_swa", 0) or sizes
    whole = sliding = 0
    # The last layers may read an earlier one's cache.
    for layer in range(layers - own.get("attention.shared_kv_layers", 0)):
        count = kv_heads[layer] if isinstance(kv_heads, list) else kv_heads
        if isinstance(slides, list) and slides[layer]:
            sliding += count * sliding_sizes
        else:
            whole += count * sizes
    return whole // own.get("full_attention_interval", 1) * BYTES_A_VALUE, sliding * BYTES_A_VALUE


def _state_bytes(own: Json) -> int:
    """As Mamba and the gated delta rule, LFM2's convolution and RWKV have it."""
    width, inner, size = own["embedding_length"], own.get("ssm.inner_size", 0), own.get("ssm.state_size", 0)
    convolved = inner + 2 * own.get("ssm.group_count", 0) * size
    values = max(own.get("ssm.conv_kernel", 0) - 1, 0) * convolved + inner * size
    values += max(own.get("shortconv.l_cache", 0) - 1, 0) * width
    if head := own.get("wkv.head_size"):
        values += (head + own.get("token_shift_count", 2)) * width
    layers, kv_heads = own["block_count"], own.get("attention.head_count_kv")
    if isinstance(kv_heads, list) and 0 in kv_heads:
        layers = kv_heads.count(0)
        # Nemotron-H's MLPs are layers of their own.
        if isinstance(widths := own.get("feed_forward_length"), list) and 0 in widths:
            layers = list(zip(kv_heads, widths, strict=False)).count((0, 0))
    elif interval := own.get("full_attention_interval"):
        layers -= layers // interval
    return int(layers * values * BYTES_A_STATE_VALUE)
