"""Has llama.cpp's converter write a decoder that embeds, such as a `LlamaModel`, as it writes the text generator."""

from typing import Any

from weightsmith.base.jsonfiles import Json
from weightsmith.model.foreign import generator_class
from weightsmith.model.names import EMBEDDING, HEAD

# llama.cpp loads no file of these architectures without a head, even to embed.
NEED_A_HEAD = ("apertus", "dots1", "gpt-oss", "nemotron", "olmo2", "olmoe", "qwen2moe", "stablelm")


def as_generator(config: Json) -> Json:
    """Returns the config with the text generator's class, where there is one.

    The converter's classes for bare decoders want other tensor names, and its Gemma 3 is never causal.
    """
    generator = generator_class(config["model_type"])
    if not generator or "text_config" in config or config.get("use_bidirectional_attention"):
        return config
    return config | {"architectures": [generator]}


def add_needed_head(converter: Any) -> None:
    """Gives the converter the embedding as a head, where llama.cpp wants one and the model has none."""
    tensors = converter.model_tensors
    if converter.gguf_writer.arch in NEED_A_HEAD and EMBEDDING in tensors:
        tensors.setdefault(HEAD, tensors[EMBEDDING])
