"""What each layer of a GGUF keeps of a sequence, as llama.cpp reads that from the file's keys. Needs no numpy."""

from dataclasses import dataclass

from weightsmith.base.jsonfiles import Json

# llama.cpp's own periods, for files that have none: the last layer of each attends to all, and the others slide.
SLIDING_PERIODS = (
    dict.fromkeys(["gemma2", "gpt-oss"], 2)
    | dict.fromkeys(["afmoe", "cohere2", "cohere2moe", "exaone-moe", "exaone4", "laguna", "limite"], 4)
    | dict.fromkeys(["llama4", "mellum", "muse-glimmer", "olmo2", "smallthinker"], 4)
    | {"gemma3n": 5, "ricursive": 5, "gemma3": 6, "plamo3": 8}
)
# In these it is the first of each period.
FIRST_ATTENDS_TO_ALL = ("cohere2moe", "laguna", "smallthinker")
FIXED_WINDOWS = {"llama4": 8192, "smallthinker": 4096, "phi3": 0}
"""Whatever the file says."""


@dataclass(frozen=True)
class LayerCache:
    key_size: int
    value_size: int
    heads: int
    slides: bool
    drafts: bool
    """It is one for multi-token prediction, and has a cache only while it drafts."""

    @property
    def values(self) -> int:
        """Returns how many it keeps of each token."""
        return self.heads * (self.key_size + self.value_size)


def window_of(architecture: str, own: Json) -> int:
    """Returns the sliding window in tokens, or 0."""
    stated: int = own.get("attention.sliding_window", 0)
    return FIXED_WINDOWS.get(architecture, stated)


def layer_caches(architecture: str, own: Json) -> list[LayerCache]:
    """Returns those of the layers that have a KV cache of their own. `own` are the keys below the architecture."""
    count, heads = own["block_count"], own.get("attention.head_count", 0)
    main_layers, kv_heads = count - own.get("nextn_predict_layers", 0), own.get("attention.head_count_kv", heads)
    most_heads = max(heads) if isinstance(heads, list) else heads
    key_size = own.get("attention.key_length", own["embedding_length"] // max(most_heads, 1))
    # With latent attention the values are a part of the keys.
    value_size = 0 if "attention.key_length_mla" in own else own.get("attention.value_length", key_size)
    sliding_sizes = own.get("attention.key_length_swa", key_size), own.get("attention.value_length_swa", value_size)
    caches = []
    for layer in range(count):
        drafts, own_heads = layer >= main_layers, kv_heads[layer] if isinstance(kv_heads, list) else kv_heads or 0
        is_recurrent = (layer + 1) % own.get("full_attention_interval", 1) or not own_heads
        reads_another = layer >= main_layers - own.get("attention.shared_kv_layers", 0)
        if drafts or not (is_recurrent or reads_another):
            slides = not drafts and _slides(architecture, own, layer)
            keys, values = sliding_sizes if slides else (key_size, value_size)
            caches.append(LayerCache(keys, values, own_heads, slides, drafts))
    return caches


def _slides(architecture: str, own: Json, layer: int) -> bool:
    pattern = own.get("attention.sliding_window_pattern", SLIDING_PERIODS.get(architecture))
    if not window_of(architecture, own) or pattern is None:
        return False
    if isinstance(pattern, list):
        return bool(pattern[layer])
    return not pattern or bool((layer + (architecture not in FIRST_ATTENDS_TO_ALL)) % pattern)


def state_values(own: Json) -> int:
    """Returns those of all recurrent layers: Mamba and the gated delta rule, LFM2's convolution, and RWKV."""
    width, inner, size = own["embedding_length"], own.get("ssm.inner_size", 0), own.get("ssm.state_size", 0)
    convolved = inner + 2 * own.get("ssm.group_count", 0) * size
    values = max(own.get("ssm.conv_kernel", 0) - 1, 0) * convolved + inner * size
    values += max(own.get("shortconv.l_cache", 0) - 1, 0) * width
    if head := own.get("wkv.head_size"):
        values += (head + own.get("token_shift_count", 2)) * width
    layers, kv_heads = own["block_count"] - own.get("nextn_predict_layers", 0), own.get("attention.head_count_kv")
    if isinstance(kv_heads, list) and 0 in kv_heads:
        layers = kv_heads.count(0)
        # Nemotron-H's MLPs are layers of their own.
        if isinstance(widths := own.get("feed_forward_length"), list) and 0 in widths:
            layers = list(zip(kv_heads, widths, strict=False)).count((0, 0))
    elif interval := own.get("full_attention_interval"):
        layers -= layers // interval
    return int(layers * values)
