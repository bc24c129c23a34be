"""Writes a Q4_0 GGUF of a Llama with Brevitas's Qronos. kquants.py runs this in the reference image.

Its arguments are the checkpoint, the calibration text, the number of layers whose down_proj is to be Q4_1, and any
further flags of `brevitas_ptq_llm`. It is that program with the settings that Brevitas ships for Q4_0, and it writes to
the current folder.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gguf
import torch
from brevitas.graph.quantize import layerwise_quantize
from brevitas_examples.common.generative.quantize import generate_quantizers
from brevitas_examples.llm import main as brevitas
from brevitas_examples.llm.gguf_export.convert import ModelBase
from brevitas_examples.llm.gguf_export.export import save_quantized_as_gguf
from brevitas_examples.llm.llm_quant import gpxq

SETTINGS = Path(brevitas.__file__).parents[1] / "papers/qronos/llama3-gguf-q4_0.yml"
WINDOW_TOKENS = 512
# Those of a group read the same input, so measuring them in one pass changes only the time.
GROUPS = [["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], ["mlp.gate_proj", "mlp.up_proj"]]


def windows(text: str, tokenizer: Any, **_: Any) -> list[dict[str, list[int]]]:
    """Cuts the text as our calibration does: each window opens as a text does."""
    opening, ids = tokenizer("").input_ids, tokenizer(text, add_special_tokens=False).input_ids
    step = WINDOW_TOKENS - len(opening)
    return [{"input_ids": opening + ids[start : start + step]} for start in range(0, len(ids), step)]


class Mix:
    """With an importance matrix, llama.cpp's Q4_0 has Q4_1 in its first down_proj matrices. Ours has too."""

    def __init__(self, layers: int) -> None:
        self._names = [f"model.layers.{number}.mlp.down_proj" for number in range(layers)]

    def quantizers(self, **settings: Any) -> Any:
        q4_1 = settings | {"weight_quant_type": "asym", "weight_scale_precision": "float_scale"}
        self._q4_1 = generate_quantizers(**q4_1)["weight_quant"]
        return generate_quantizers(**settings)

    def quantize(self, model: Any, compute_layer_map: Any, **rest: Any) -> Any:
        wider, settings = [model.get_submodule(name) for name in self._names], compute_layer_map[torch.nn.Linear][1]
        q4_0 = settings["weight_quant"]
        settings["weight_quant"] = lambda module: self._q4_1 if module in wider else q4_0
        return layerwise_quantize(model, compute_layer_map, **rest)

    def export(self, model: Any, tokenizer: Any, *_: Any) -> None:
        def forced_type(writer: Any, name: str, *_: Any) -> Any:
            return name.removesuffix(".weight") in self._names and gguf.GGMLQuantizationType.Q4_1

        # The exporter reads these where transformers 4 kept them, and would leave llama.cpp to its defaults.
        rope = model.config.rope_parameters
        config = model.config.to_dict() | {"rope_theta": rope["rope_theta"], "rope_scaling": rope}
        with patch.multiple(ModelBase, tensor_force_quant=forced_type, load_hparams=staticmethod(lambda _: config)):
            # Its own choice for the head and the embedding is Q6_K. Ours are never wider than Q8_0.
            save_quantized_as_gguf(".", model, tokenizer, "gguf:q4_0", override_qtype=gguf.GGMLQuantizationType.Q8_0)


def unmoved(value: Any, *_: Any) -> Any:
    return value


def main(checkpoint: str, text: str, q4_1_layers: str, *flags: str) -> None:
    # Its evaluations are left out. Float32 loses less than its bfloat16, in which few processors are fast.
    changes = {"model": checkpoint, "qronos": True, "dtype": "float32", "eval": False, "few_shot_eval": None}
    settings = brevitas.override_defaults(["--config", str(SETTINGS)]) | changes
    arguments, mix = brevitas.parse_args(brevitas.create_args_parser(), list(flags), settings), Mix(int(q4_1_layers))
    with (
        patch.multiple(
            brevitas,
            get_dataset_for_model=partial(windows, Path(text).read_text(encoding="utf-8")),
            generate_quantizers=mix.quantizers,
            layerwise_quantize=mix.quantize,
            apply_qronos=partial(gpxq.apply_qronos, group_of_parallel_layers=GROUPS),
            model_export=mix.export,
        ),
        # These three move tensors to a GPU and back, and fail without one or with today's accelerate.
        patch.multiple(brevitas, offload_model=unmoved, remove_hooks=unmoved),
        patch.object(gpxq, "send_to_device", unmoved),
    ):
        brevitas.quantize_llm(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
