"""Has llama.cpp's converter write a decoder that embeds or reranks.

It writes a bare decoder, such as a `LlamaModel`, as it writes the text generator. A reranker it would tell only by its
name, and give Qwen's own prompt.
"""

from typing import Any

import gguf
import torch

from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.foreign import generator_class
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.reranker import RERANK_TEMPLATE, read_reranker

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


def as_reranker(converter: Any, model: AnyModel) -> Any:
    """Returns a subclass of the converter's class that takes the model for a reranker, with its own two tokens."""
    reranker = read_reranker(model.companions)

    class Reranker(converter):  # type: ignore[misc]
        model_arch = converter.model_arch

        def _is_qwen3_reranker(self) -> bool:
            return True

        def _find_rerank_config(self) -> None:
            self.is_rerank, self.is_tied_embeddings = True, HEAD not in model.tensors

        def _get_cls_out_tensor(self, head: Any) -> Any:
            """llama.cpp takes the softmax of the two, so a row of zeros makes it the sigmoid of the first."""
            yes = head[reranker.yes]
            return torch.stack([yes, yes * 0 if reranker.no is None else head[reranker.no]])

    return Reranker


def add_rerank_prompt(writer: gguf.GGUFWriter, model: AnyModel) -> None:
    """Adds the reranker's prompt, as the chat template that llama-server looks for."""
    prompt = read_reranker(model.companions).prompt_with_marks(model.tokenizer)
    writer.add_chat_template([{"name": RERANK_TEMPLATE, "template": prompt}])
