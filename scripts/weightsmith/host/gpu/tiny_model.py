"""A seeded Llama of 1.3 million parameters, for trying builders. It needs no download, and no library to write."""

import json
import math
import random
import struct
from pathlib import Path

from weightsmith.base.jsonfiles import Json, write_json

SEED = 0
# Multiples of 256, which the k-quants and all grouped kernels take.
HIDDEN, INTERMEDIATE, VOCABULARY = 256, 512, 512
LAYERS, HEADS, KV_HEADS, CONTEXT = 2, 4, 2, 512
START, END = "<|im_start|>", "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def write_tiny_model(folder: Path) -> Path:
    """Writes the model as a Hugging Face folder, and returns that."""
    folder.mkdir(parents=True)
    ends = {"bos_token_id": VOCABULARY - 2, "eos_token_id": VOCABULARY - 1}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float16",
        "hidden_act": "silu",
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "max_position_embeddings": CONTEXT,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "num_key_value_heads": KV_HEADS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
        "vocab_size": VOCABULARY,
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": START, "eos_token": END}
    write_json(folder / "config.json", config | ends)
    write_json(folder / "generation_config.json", ends)
    write_json(folder / "tokenizer.json", _tokenizer())
    write_json(folder / "tokenizer_config.json", settings | {"chat_template": CHAT_TEMPLATE})
    _write_weights(folder / "model.safetensors")
    return folder


def _tokenizer() -> Json:
    """Byte-level BPE, in which a byte that is no visible letter is spelled with one from U+0100 on."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    letters = [chr(code) for code in (*visible, *range(0x100, 0x200 - len(visible)))]
    common = "etaoinshrdlucmfw"
    merges = [[first, second] for first in common for second in common][: VOCABULARY - len(letters) - 2]
    tokens = [*letters, *map("".join, merges), START, END]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": tokens.index(token), "content": token, **flags} for token in (START, END)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {token: id_ for id_, token in enumerate(tokens)}, "merges": merges},
    }


def _shapes() -> dict[str, tuple[int, ...]]:
    kv_width = HIDDEN // HEADS * KV_HEADS
    layer = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (kv_width, HIDDEN),
        "self_attn.v_proj": (kv_width, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "post_attention_layernorm": (HIDDEN,),
        "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
        "mlp.up_proj": (INTERMEDIATE, HIDDEN),
        "mlp.down_proj": (HIDDEN, INTERMEDIATE),
    }
    layers = {f"layers.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    return {"embed_tokens": (VOCABULARY, HIDDEN), **layers, "norm": (HIDDEN,)}


def _write_weights(path: Path) -> None:
    generator, header, data = random.Random(SEED), {}, b""
    for name, shape in _shapes().items():
        # Large enough that every layer shows in the logits. Flat logits would pass any comparison.
        mean, spread = (0, shape[1] ** -0.5) if len(shape) == 2 else (1, 0.1)
        values = [generator.gauss(mean, spread) for _ in range(math.prod(shape))]
        start, data = len(data), data + struct.pack(f"<{len(values)}e", *values)
        header[f"model.{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
