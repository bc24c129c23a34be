"""Decides from a source's file names what it is and which of its files are needed. Runs on the host too."""

import re
from dataclasses import dataclass, replace

from weightsmith.base.errors import UserError
from weightsmith.model.companions import (
    CARD,
    EMBEDDER_FILES,
    POOLING,
    PROCESSOR_FILES,
    SCORED_TOKENS,
    is_embedder,
    is_reranker,
)
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.sources.leftovers import refuse_leftovers
from weightsmith.sources.purpose import RANKING, refuse_other_side_files
from weightsmith.sources.weight_sets import PICKLE_SUFFIXES, WEIGHT_SUFFIXES, Listing, choose_weights

ADAPTER_CONFIG = "adapter_config.json"
META_PARAMS = "params.json"
CHECKLIST = "checklist.chk"
TOKENIZER_MODEL = "tokenizer.model"
# Mistral numbers its own.
TOKENIZER_MODELS = (TOKENIZER_MODEL, *(f"{TOKENIZER_MODEL}.v{version}" for version in (7, 3, 2, 1)))
TEKKEN = "tekken.json"
VOCABULARIES = (("tokenizer.json",), *((name,) for name in TOKENIZER_MODELS), ("vocab.json", "merges.txt"), (TEKKEN,))
TEMPLATES_FOLDER = "additional_chat_templates"
UNUSED_ADAPTER = "holds both a whole model and a LoRA adapter"
SIDE_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)


@dataclass(frozen=True)
class Layout:
    kind: str
    """`hf`, `meta`, `gguf` or `adapter`."""
    weights: list[str]
    others: list[str]

    @property
    def files(self) -> list[str]:
        """Returns the names of all files that reading the source needs."""
        return sorted([*self.weights, *self.others])

    @property
    def embeds(self) -> bool:
        """Returns whether the files are those of an embedding model or a reranker."""
        return is_embedder(self.others) or self.ranks

    @property
    def ranks(self) -> bool:
        """Returns whether the files are those of a reranker."""
        return is_reranker(self.others)

    def without_processor(self) -> "Layout":
        """Returns the layout less the files that say how images are prepared."""
        return replace(self, others=[name for name in self.others if name not in PROCESSOR_FILES])

    @property
    def has_pickles(self) -> bool:
        """Returns whether reading the weights needs PyTorch."""
        return any(name.endswith(PICKLE_SUFFIXES) for name in self.weights)


def is_named_template(name: str) -> bool:
    """Returns whether a path is that of a further chat template, in their subfolder."""
    return bool(re.fullmatch(rf"{TEMPLATES_FOLDER}/[^./][^/]*\.jinja", name))


def is_read_from_subfolder(name: str) -> bool:
    """Returns whether a file in a subfolder belongs to the model, as few do."""
    return is_named_template(name) or name in (POOLING, SCORED_TOKENS)


def find_layout(source: Listing, notes: Notes) -> Layout:
    """Returns a source's kind and the files that it needs, and refuses what is no whole model or adapter."""
    refuse_other_side_files(source.names)
    try:
        layout = _find_layout(source, notes)
    except UserError:
        refuse_leftovers(source, None)
        raise
    refuse_leftovers(source, layout.weights)
    return layout


def _find_layout(source: Listing, notes: Notes) -> Layout:
    weights, names = choose_weights(source, notes), source.names
    first = weights.files[0]
    if first.endswith(".gguf"):
        return Layout("gguf", weights.files, [])
    _refuse_two_models(source, first)
    if first.startswith("adapter_model") or (ADAPTER_CONFIG in names and CONFIG not in names):
        kind, settings = "adapter", ADAPTER_CONFIG
    elif first.startswith("consolidated") and (
        CONFIG not in names or (first.endswith(".pth") and META_PARAMS in names)
    ):
        kind, settings = "meta", META_PARAMS
    else:
        kind, settings = "hf", CONFIG
    if settings not in names:
        raise UserError(f"there is no {settings} beside {first}. Download it too.")
    vocabulary = next((files for files in VOCABULARIES if all(name in names for name in files)), ())
    if not vocabulary and kind != "adapter":
        raise UserError(
            f"there is no tokenizer.json, tokenizer.model or {TEKKEN}. "
            "Copy it from the model that this one was made from."
        )
    if is_embedder(names) and kind != "hf":
        raise UserError("this embedding model is not a plain Hugging Face folder. Merge it in sentence-transformers.")
    optional = (*SIDE_FILES, *_companions(source, kind), weights.index, CHECKLIST if kind == "meta" else None)
    side_files = [name for name in names if name in optional or is_named_template(name)]
    return Layout(kind, weights.files, [settings, *vocabulary, *side_files])


def _companions(source: Listing, kind: str) -> tuple[str, ...]:
    if is_embedder(source.names):
        return EMBEDDER_FILES
    if source.task != RANKING:
        return PROCESSOR_FILES if kind == "hf" else ()
    if kind != "hf":
        raise UserError(
            f"{CARD} calls this a reranker, and one is read only from a plain Hugging Face folder. Merge an adapter "
            f"with PEFT's merge_and_unload, and copy {CARD} into the folder that it saves."
        )
    return (CARD,)


def _refuse_two_models(source: Listing, weights: str) -> None:
    """transformers would apply the adapter, but trainers also leave one beside weights that already have it merged."""
    adapters = [name for name in source.names if name.startswith("adapter_model") and name.endswith(WEIGHT_SUFFIXES)]
    is_chosen = source.chosen and source.chosen.removesuffix(".index.json").endswith(WEIGHT_SUFFIXES)
    if adapters and ADAPTER_CONFIG in source.names and weights not in adapters and not is_chosen:
        model, adapter = source.address_of(weights), source.address_of(adapters[-1])
        raise UserError(
            f"this folder {UNUSED_ADAPTER}, and nothing says whether that is merged into the weights already. "
            f"To merge it, name `{adapter}` with `--base {model}` (options.normalize.base). "
            f"To take the weights as they are, name `{model}`."
        )
