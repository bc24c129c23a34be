"""Of the keys that a writer could expect, those that MLC knew in May 2025."""

from dataclasses import make_dataclass
from types import SimpleNamespace

KEYS = {"llama": ["tie_word_embeddings", "rope_scaling"], "mistral": [], "phi3": ["rope_scaling"]}
MODELS = {name: SimpleNamespace(config=make_dataclass("Config", keys)) for name, keys in KEYS.items()}
