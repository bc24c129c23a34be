"""The size of llama.cpp's KV cache, from a GGUF's metadata. Needs no numpy, so the host can plan with it."""

from weightsmith.jsonfiles import Json

BYTES_A_VALUE = 2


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
