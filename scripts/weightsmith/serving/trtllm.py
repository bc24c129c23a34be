"""The folder that `trtllm-serve` takes as its tokenizer."""

import shutil
from pathlib import Path

from weightsmith.base.jsonfiles import read_json, write_json

MODEL_TYPES = {"LlamaForCausalLM": "llama", "Phi3ForCausalLM": "phi3", "Qwen2ForCausalLM": "qwen2"}


def write_tokenizer_folder(result: Path, folder: Path) -> None:
    """Each chat needs the model's type from a Hugging Face config there, and an engine's config.json is none."""
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(result / name, folder / name)
    model = read_json(result / "config.json")["pretrained_config"]
    config = {"model_type": MODEL_TYPES[model["architecture"]], "architectures": [model["architecture"]]}
    write_json(folder / "config.json", config | {"vocab_size": model["vocab_size"]})
