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
    """Of the KV cache."""
    window: int = 0
    state_bytes: int = 0
    """Of all recurrent layers."""

    @classmethod
    def of(cls, metadata: Json) -> "SequenceMemory":
        # llama.cpp ignores Phi-3's window.
        slides = metadata["general.architecture"] != "phi3"
        window = model_keys(metadata).get("attention.sliding_window", 0) if slides else 0
        return cls(cache_bytes_a_token(metadata), window, _state_bytes(model_keys(metadata)))

    def bytes_for(self, context: int) -> int:
        """With the server's checkpoints. A GGUF need not say which layers slide, so each counts as the larger kind."""
        sliding = min(context, self.window + WINDOW_MARGIN) + CHECKPOINTS * min(context, self.window)
        return max(context, sliding) * self.bytes_a_token + (1 + CHECKPOINTS) * self.state_bytes


def tied_embedding(tensors: Iterable[TensorEntry]) -> TensorEntry | None:
    """The embedding, if it is also the head."""
    named = {tensor.name: tensor for tensor in tensors}
    return None if "output.weight" in named else named.get("token_embd.weight")


def model_keys(metadata: Json) -> Json:
    """Those below the architecture's name."""
    prefix = f"{metadata['general.architecture']}."
    return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}


def cache_bytes_a_token(metadata: Json) -> int:
    """An upper bound where layers slide their window. A recurrent layer has no heads, or is skipped by an interval."""
    own = model_keys(metadata)
    layers, heads = own["block_count"], own.get("attention.head_count", 0)
    kv_heads = own.get("attention.head_count_kv", heads)
    all_heads = sum(kv_heads) if isinstance(kv_heads, list) else kv_heads * layers
    most_heads = max(heads) if isinstance(heads, list) else heads
    keys = own.get("attention.key_length", own["embedding_length"] // max(most_heads, 1))
    values = all_heads * (keys + own.get("attention.value_length", keys)) // own.get("full_attention_interval", 1)
    return int(values * BYTES_A_VALUE)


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
    elif interval := own.get("full_attention_interval"):
        layers -= layers // interval
    return int(layers * values * BYTES_A_STATE_VALUE)
