"""A model's hyperparameters and rotary frequencies, as transformers reads and uses them."""

from typing import Any

import torch
import transformers

from weightsmith.base.jsonfiles import Json
from weightsmith.model.rope import ORIGINAL_CONTEXT
from weightsmith.running.runner import Runner


def family_settings(config: Any) -> Json:
    """Returns all that shapes the graph of a native family's model, under the names that the judges compare."""
    with torch.device("meta"):
        decoder = transformers.AutoModel.from_config(config, dtype=torch.float32)
    rope = config.rope_parameters
    original = rope[ORIGINAL_CONTEXT] if rope["rope_type"] == "longrope" else None
    positions = {"short": 0} | ({"long": original} if original else {})
    sliding = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    window = getattr(config, "sliding_window", None) if sliding else None
    return {
        "vocabulary": config.vocab_size,
        "hidden_size": config.hidden_size,
        "intermediate_size": config.intermediate_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "kv_heads": config.num_key_value_heads,
        "head_dim": decoder.layers[0].self_attn.head_dim,
        "context": config.max_position_embeddings,
        "epsilon": config.rms_norm_eps,
        "sliding_window": window if window and window < config.max_position_embeddings else None,
        "short_context": original,
        "rotary": {regime: _rotation(type(decoder.rotary_emb)(config), at) for regime, at in positions.items()},
    }


def _rotation(rotary: Any, position: int) -> Json:
    rotary(torch.zeros(1), torch.tensor([[position]]))
    return {"frequencies": rotary.inv_freq.tolist(), "scale": float(rotary.attention_scaling)}


def rotations(runner: Runner) -> list[list[float]]:
    """Returns the frequencies of each rotary embedding, read from the angles that it gives the second position."""
    found = []

    def note(_: Any, inputs: Any, output: Any) -> None:
        turns = output if torch.is_tensor(output) else torch.complex(*output[:2])
        if turns.is_complex() and turns.ndim == 3:
            found.append(turns[0, 1].cpu().angle().unique().tolist())

    hooks = [each.register_forward_hook(note) for each in _rotaries(runner)]
    # The angles depend on no weight, so none is read.
    with runner.products.taken_over(_zeros):
        runner.forward([0, 0])
    for hook in hooks:
        hook.remove()
    return [list(each) for each in dict.fromkeys(map(tuple, found))]


def _zeros(weight: Any, inputs: Any, is_transposed: bool) -> Any:
    return inputs.new_zeros(len(inputs), weight.shape[1 if is_transposed else 0])


def truncate_yarn(runner: Runner) -> bool:
    """Has YaRN's blend begin and end at whole dimensions, as in llama.cpp. Returns whether it did not before."""
    changed = False
    for rotary in _rotaries(runner):
        settings = getattr(getattr(rotary, "config", None), "rope_parameters", None) or {}
        if settings.get("rope_type") == "yarn" and settings.get("truncate") is False:
            settings["truncate"], changed = True, True
            rotary.inv_freq.copy_(type(rotary)(rotary.config).inv_freq)
    return changed


def _rotaries(runner: Runner) -> list[Any]:
    return [each for each in runner.module.modules() if type(each).__name__.endswith("RotaryEmbedding")]
