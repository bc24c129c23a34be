"""Tells a file of the source from one of another model, whose logits can't be held against the source's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.tokenizer import SPACE_MARK

WIDTH_KEYS = ("hidden_size", "n_embd", "d_model")
LAYER_KEYS = ("num_hidden_layers", "n_layer", "num_layers")
# A fine-tune renames or adds a few tokens. Two unrelated vocabularies share little but their single bytes.
MOST_OTHER_TOKENS = 0.25
REMEDY = "Name its own source, or leave out --source to compare on tasks alone."


@dataclass(frozen=True)
class Shape:
    """Each is None where the file does not say."""

    width: Any
    layers: Any

    @classmethod
    def of(cls, config: Json) -> "Shape":
        """Reads it from a transformers config."""
        text = config.get("text_config") or config
        return cls(*(next((text[key] for key in keys if key in text), None) for keys in (WIDTH_KEYS, LAYER_KEYS)))


def refuse_other_model(shape: Shape, tokens: Mapping[int, str], source: AnyModel) -> list[str]:
    """Raises for a file with another width or vocabulary. Returns a finding if only its depth differs."""
    wanted, source_tokens = Shape.of(source.spec.config), source.tokenizer.tokens()
    if shape.width and wanted.width and shape.width != wanted.width:
        raise UserError(
            f"It is another model than the source: its layers are {shape.width} wide, and the source's "
            f"{wanted.width}. {REMEDY}"
        )
    others = len(respelled(tokens, source_tokens))
    # llama.cpp spells an encoder's vocabulary in a way of its own.
    if others > MOST_OTHER_TOKENS * len(source_tokens) and not source.embeds:
        raise UserError(
            f"It is another model than the source: {others:,} of the source's {len(source_tokens):,} tokens are "
            f"missing in it, or have other ids. {REMEDY}"
        )
    if shape.layers and wanted.layers and shape.layers != wanted.layers:
        return [f"It has {shape.layers} layers, and the source {wanted.layers}. It is pruned, or another model."]
    return []


def respelled(tokens: Mapping[int, str], source_tokens: Mapping[int, str]) -> list[int]:
    """Returns the ids of the source's tokens that the file lacks, or spells otherwise."""
    return [
        id_
        for id_, token in sorted(source_tokens.items())
        if tokens.get(id_) not in (token, token.replace(SPACE_MARK, " "))
    ]
