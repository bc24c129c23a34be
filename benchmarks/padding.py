"""Pads SmolLM2-135M with zeros to a width of 768, at which every matrix takes a k-quant, and checks its logits.

workfolder.py runs this in the reference image. Its arguments are the checkpoint, and an empty folder.
"""

import math
import shutil
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.evaluate.metrics.logits import Comparison

WIDTH = 768
CHECKED_TOKENS = 128
# Float32's own noise gives about 1e-11, and norms that are rounded to bfloat16 give far more than this.
SAME_KL = 1e-8


def pad(checkpoint: Path, folder: Path) -> None:
    config = read_json(checkpoint / "config.json")
    width, heads, kv_heads = (config[key] for key in ("hidden_size", "num_attention_heads", "num_key_value_heads"))
    head, share = width // heads, width / WIDTH
    # Each KV head keeps its own query heads, and the new ones come last.
    wide_heads, wide_kv_heads = WIDTH // head, kv_heads * WIDTH // width
    sizes = {width: WIDTH, kv_heads * head: wide_kv_heads * head}
    tensors: dict[str, torch.Tensor] = {}
    for path in checkpoint.iterdir():
        if path.suffix == ".safetensors":
            tensors |= load_file(path)
        elif not path.name.endswith(".index.json"):
            shutil.copyfile(path, folder / path.name)
    for name, tensor in tensors.items():
        # The zeros lower each mean square to `share` of what it was. A norm makes up for that, in float32.
        values = tensor.float() * math.sqrt(share) if tensor.ndim == 1 else tensor
        tensors[name] = values.new_zeros([sizes.get(size, size) for size in values.shape])
        tensors[name][tuple(map(slice, values.shape))] = values
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config |= {"hidden_size": WIDTH, "num_attention_heads": wide_heads, "num_key_value_heads": wide_kv_heads}
    write_json(folder / "config.json", config | {"rms_norm_eps": config["rms_norm_eps"] * share})


def logits(folder: Path) -> torch.Tensor:
    text = Path(__file__).with_name("prose.txt").read_text(encoding="utf-8")
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(ids[:, :CHECKED_TOKENS]).logits[0].detach()


def main(checkpoint: Path, folder: Path) -> None:
    pad(checkpoint, folder)
    comparison = Comparison()
    comparison.add(logits(checkpoint).numpy(), logits(folder).numpy())
    if not comparison.mean_kl < SAME_KL:
        sys.exit(f"The padded model is another model: its mean KL is {comparison.mean_kl:.2g}.")
    print(f"padded to {WIDTH}, with a mean KL of {comparison.mean_kl:.1g} from the original")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
