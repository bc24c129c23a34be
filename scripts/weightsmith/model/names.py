"""What Hugging Face calls a model's config and its outermost tensors."""

Shape = tuple[int, ...]

CONFIG = "config.json"
EMBEDDING = "model.embed_tokens.weight"
FINAL_NORM = "model.norm.weight"
HEAD = "lm_head.weight"
