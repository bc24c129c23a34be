"""Miniatures for the tests of the runner and of the quantiser, which need no tokenizer."""

from support import foreign, oracles, recent

IDS = {"vocab_size": 800, "bos_token_id": 768, "eos_token_id": 770}
CONFIGS = foreign.CONFIGS | foreign.RARER
CONFIGS |= {
    "llama": foreign.OTHER | {"tie_word_embeddings": True},
    "gpt2": IDS | {"n_embd": 128, "n_layer": 2, "n_head": 4},
    "falcon": IDS | {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4},
}


def save_architectures(root, *names):
    """Returns the folders by name."""
    folders = recent.save_recent(root, *(name for name in names if name in recent.MAKERS))
    others = {name: root / name for name in names if name not in folders}
    oracles.ask("foreign_models", configs={str(root / name): CONFIGS[name] | {"model_type": name} for name in others})
    return folders | others
