"""The files that say how a model takes images, or how it pools its tokens. Needs no numpy, so the host can use it."""

import re
from collections.abc import Collection

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
MODULES = "modules.json"
POOLING = "1_Pooling/config.json"
LENGTH_FILE = "sentence_bert_config.json"
PROMPTS_FILE = "config_sentence_transformers.json"
SCORED_TOKENS = "1_LogitScore/config.json"
EMBEDDER_FILES = (MODULES, POOLING, SCORED_TOKENS, LENGTH_FILE, PROMPTS_FILE)
# It is among a source's files only where nothing else says that the model is a reranker.
CARD = "README.md"
# By llama.cpp's numbers for them.
POOLING_TYPES = {"mean": 1, "cls": 2, "lasttoken": 3, "rank": 4}
POOLING_FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}
NAMED_TOKEN = re.compile(r"\w+_token")


def is_embedder(names: Collection[str]) -> bool:
    """Returns whether these files include sentence-transformers' list of modules, as a reranker's do too."""
    return MODULES in names


def is_reranker(names: Collection[str]) -> bool:
    """Returns whether these files mark a reranker: by its scored tokens, or by a card that was kept for that."""
    return SCORED_TOKENS in names or CARD in names


def has_processor(names: Collection[str]) -> bool:
    """Returns whether one of these files says how images are prepared."""
    return any(name in names for name in PROCESSOR_FILES)
