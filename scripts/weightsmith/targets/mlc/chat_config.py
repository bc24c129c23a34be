"""mlc-chat-config.json, from which MLC also compiles the model's library."""

from weightsmith.base.jsonfiles import Json
from weightsmith.model.native import Model
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.model.sampling import SETTINGS, runtime_sampling
from weightsmith.model.spec import Spec, size_config
from weightsmith.model.tokenizer import PREPEND_MARK, Tokenizer
from weightsmith.targets.mlc.names import stays_tied
from weightsmith.targets.mlc.support import MlcOptions, longest_context
from weightsmith.targets.side_files import TOKENIZER_FILES

BATCH_SIZE = 128
SAMPLING_KEYS = ("temperature", "top_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
# MLC's engine does not read repetition_penalty from the config, though WebLLM does.
HELD_SETTINGS = ("do_sample", "temperature", "top_p", "presence_penalty", "frequency_penalty", "stop_strings")
UNLIMITED = -1


def chat_config(model: Model, kind: str, options: MlcOptions, conversation: Json) -> Json:
    """Returns the config, with every key that MLC's compiler or runtime reads."""
    spec, tokenizer, windows = model.spec, model.tokenizer, _windows(model.spec, options)
    fallback, sampling = next(iter(model.stop_ids), 0), runtime_sampling(model.sampling)
    roles = {role: tokenizer.role_id(role) for role in ("bos", "pad")}
    return {
        "version": "0.1.0",
        "model_type": spec.family.model_type,
        "quantization": kind,
        "model_config": _model_config(spec) | windows | {"max_batch_size": BATCH_SIZE, "tensor_parallel_shards": 1},
        "vocab_size": spec.vocab_size,
        "active_vocab_size": max(tokenizer.tokens()) + 1,
        "sliding_window_size": UNLIMITED,
        "attention_sink_size": UNLIMITED,
        **windows,
        "tensor_parallel_shards": 1,
        "pipeline_parallel_stages": 1,
        **{key: float(sampling.get(key, SETTINGS[key].usual)) for key in SAMPLING_KEYS},
        **{f"{role}_token_id": fallback if id_ is None else id_ for role, id_ in roles.items()},
        "eos_token_id": list(model.stop_ids) if len(model.stop_ids) > 1 else fallback,
        "tokenizer_files": list(TOKENIZER_FILES),
        "tokenizer_info": _tokenizer_info(tokenizer),
        "conv_template": conversation | {"stop_str": sampling.get("stop_strings", [])},
        **model.marks,
    }


def _windows(spec: Spec, options: MlcOptions) -> Json:
    context = min(options.context or spec.context, longest_context(spec))
    windows = {"context_window_size": context}
    if spec.family.model_type == "mistral":
        # MLC's Mistral refuses a negative attention sink, even without a window.
        windows |= {"sliding_window_size": UNLIMITED, "attention_sink_size": 0}
        if spec.sliding_window and spec.sliding_window < context:
            context = spec.sliding_window
            windows = {"context_window_size": UNLIMITED, "sliding_window_size": context, "attention_sink_size": 0}
    return windows | {"prefill_chunk_size": min(options.prefill_chunk, context)}


def _model_config(spec: Spec) -> Json:
    family, rope = spec.family.model_type, spec.rope
    config: Json = {
        **size_config(spec),
        "head_dim": spec.head_dim,
        "rms_norm_eps": spec.norm_eps,
        "tie_word_embeddings": stays_tied(spec),
    }
    if family.startswith("qwen"):
        bias = {"attention_bias": bool(spec.biased)} if family == "qwen3" else {}
        return config | {"hidden_act": "silu", "rope_theta": rope.theta, **bias}
    # Llama looks for `rope_type` and Phi-3 for `type`, and without it each drops the scaling silently.
    scaling = {"rope_type": rope.kind, "type": rope.kind, **rope.scaling} if rope.kind != "default" else None
    config |= {"position_embedding_base": rope.theta, "rope_scaling": scaling}
    if family == "phi3":
        limits = {
            "max_position_embeddings": spec.context,
            ORIGINAL_CONTEXT: rope.scaling.get(ORIGINAL_CONTEXT, spec.context),
        }
        config |= {"model_type": family, "partial_rotary_factor": rope.width / spec.head_dim, **limits}
    return config


def _tokenizer_info(tokenizer: Tokenizer) -> Json:
    decoders = tokenizer.stage("decoder")
    byte_level = any(part["type"] == "ByteLevel" for part in decoders)
    return {
        "token_postproc_method": "byte_level" if byte_level else "byte_fallback",
        "prepend_space_in_encode": PREPEND_MARK in tokenizer.stage("normalizer"),
        "strip_space_in_decode": {"type": "Strip", "content": " ", "start": 1, "stop": 0} in decoders,
    }
