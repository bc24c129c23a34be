"""GGUF files with a published model's sizes and no weights: their data is a hole, so they take no time and no disk."""

import gguf
import numpy as np

from weightsmith.model.gguf.tensor_types import stored_bytes

F32, Q4_0 = gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.Q4_0


def _keys(layers, width, mlp, heads, kv_heads, head):
    sizes = {"block_count": layers, "embedding_length": width, "feed_forward_length": mlp, "context_length": 131072}
    attention = {"head_count": heads, "head_count_kv": kv_heads, "key_length": head, "value_length": head}
    return sizes | {f"attention.{key}": value for key, value in (attention | {"layer_norm_rms_epsilon": 1e-6}).items()}


def _mlp(width, mlp):
    return {"attn_norm": (width,), "ffn_gate": (mlp, width), "ffn_up": (mlp, width), "ffn_down": (width, mlp)}


def _attention(width, queries, keys):
    return {
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
    }


def llama_3_2_1b(path):
    layer = _mlp(2048, 8192) | _attention(2048, 2048, 512) | {"ffn_norm": (2048,)}
    return _save(path, "llama", _keys(16, 2048, 8192, 32, 8, 64), [layer] * 16, 128256)


def gemma_3_1b(path):
    norms = dict.fromkeys(["ffn_norm", "post_attention_norm", "post_ffw_norm"], (1152,))
    layer = _mlp(1152, 6912) | _attention(1152, 1024, 256) | norms | {"attn_q_norm": (256,), "attn_k_norm": (256,)}
    keys = _keys(26, 1152, 6912, 4, 1, 256) | {"attention.sliding_window": 512}
    return _save(path, "gemma3", keys, [layer] * 26, 262144)


def qwen3_5_0_8b(path):
    common = _mlp(1024, 3584) | {"post_attention_norm": (1024,)}
    full = common | _attention(1024, 2048, 512) | {"attn_q": (4096, 1024), "attn_q_norm": (256,), "attn_k_norm": (256,)}
    linear = common | {"attn_qkv": (6144, 1024), "attn_gate": (2048, 1024), "ssm_out": (1024, 2048)}
    linear |= {"ssm_a": (16,), "ssm_dt.bias": (16,), "ssm_conv1d": (6144, 4), "ssm_norm": (128,)}
    linear |= {"ssm_alpha": (16, 1024), "ssm_beta": (16, 1024)}
    mtp = (
        full | {"nextn.eh_proj": (1024, 2048)} | {f"nextn.{n}": (1024,) for n in ("shared_head_norm", "enorm", "hnorm")}
    )
    ssm = {"conv_kernel": 4, "state_size": 128, "group_count": 16, "time_step_rank": 16, "inner_size": 2048}
    keys = _keys(25, 1024, 3584, 8, 2, 256) | {f"ssm.{key}": value for key, value in ssm.items()}
    keys |= {"full_attention_interval": 4, "nextn_predict_layers": 1}
    keys |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
    return _save(path, "qwen35", keys, [linear, linear, linear, full] * 6 + [mtp], 248320)


def _save(path, architecture, keys, layers, vocabulary):
    writer, width = gguf.GGUFWriter(path, architecture), keys["embedding_length"]
    for key, value in keys.items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{architecture}.{key}", value)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"t{number}" for number in range(vocabulary - len(tokens))])
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{number}.{name}": shape for number, layer in enumerate(layers) for name, shape in layer.items()}
    size = 0
    for name, shape in shapes.items():
        kind = Q4_0 if len(shape) == 2 and shape[-1] % 32 == 0 else F32
        ending = "" if name.endswith(("ssm_a", ".bias")) else ".weight"
        writer.add_tensor_info(name + ending, shape, np.float32, stored_bytes(shape, kind), kind)
        size += gguf.GGUFWriter.ggml_pad(stored_bytes(shape, kind), 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(gguf.GGUFWriter.ggml_pad(path.stat().st_size, 32) + size)
    return path
