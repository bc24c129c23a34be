"""Has llama.cpp's converter write a reranker. It would tell one only by its name, and give each Qwen's own prompt."""

from typing import Any

import gguf
import torch

from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import HEAD
from weightsmith.model.reranker import RERANK_TEMPLATE, read_reranker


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
