"""Has llama.cpp's converter write a reranker. It would tell one only by its name, and give each Qwen's own prompt."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import gguf
import torch

from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import HEAD
from weightsmith.model.reranker import RERANK_TEMPLATE, read_reranker


@contextmanager
def as_reranker(converter_class: Any, model: AnyModel) -> Iterator[None]:
    reranker = read_reranker(model.companions)

    def configure(converter: Any) -> None:
        converter.is_rerank, converter.is_tied_embeddings = True, HEAD not in model.tensors

    def scoring_rows(converter: Any, head: Any) -> Any:
        """llama.cpp takes the softmax of the two, so a row of zeros makes it the sigmoid of the first."""
        yes = head[reranker.yes]
        return torch.stack([yes, yes * 0 if reranker.no is None else head[reranker.no]])

    with patch.multiple(
        converter_class,
        _is_qwen3_reranker=lambda converter: True,
        _find_rerank_config=configure,
        _get_cls_out_tensor=scoring_rows,
    ):
        yield


def add_rerank_prompt(writer: gguf.GGUFWriter, model: AnyModel) -> None:
    prompt = read_reranker(model.companions).prompt_with_marks(model.tokenizer)
    writer.add_chat_template([{"name": RERANK_TEMPLATE, "template": prompt}])
