"""Random checkpoints in the true shapes of Llama 3.2, with Llama 3's real vocabulary."""

import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
from uv import find_uv_bin

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Progress
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.rootfs import PREFIX
from weightsmith.model.config import read_spec
from weightsmith.model.names import Shape
from weightsmith.model.native import Model, read_checkpoint
from weightsmith.model.notes import Notes
from weightsmith.model.safetensors_file import INDEX_FILE
from weightsmith.model.tensors import BF16, Array, Tensor
from weightsmith.sources.meta.tensors import LAYER_MODULES, MODULES
from weightsmith.sources.tokenizer.files import with_frame
from weightsmith.sources.tokenizer.ranks import read_ranks
from weightsmith.sources.writing import write_checkpoint
from weightsmith.targets.grouped import write_in_order

SIZE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
# The first has a tenth of the last one's bytes.
SHAPES = {"0.3B": (1024, 4096, 12, 16), "1B": (2048, 8192, 16, 32), "3B": (3072, 8192, 28, 24)}
COMMON: Json = {
    "model_type": "llama",
    "vocab_size": 128256,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "tie_word_embeddings": True,
}
PICKLE = """
import json, pathlib, sys, torch
from safetensors.torch import load_file
folder, names, target = pathlib.Path(sys.argv[1]), json.load(open(sys.argv[2])), sys.argv[3]
state = {names[n]: t for path in folder.glob("*.safetensors") for n, t in load_file(path).items()}
torch.save(state | {"output.weight": state["tok_embeddings.weight"].clone()}, target)
"""


def llama3_ranks(folder: Path) -> Path:
    """Meta ships them in its own package."""
    package = folder / "llama-models"
    if not package.exists():
        install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
        command = [*install, "--target", str(package), "llama-models==0.3.0"]
        subprocess.run(command, check=True, env={"UV_SYSTEM_CERTS": "1", **os.environ})
    return package / "llama_models/llama3/tokenizer.model"


def config_of(shape: str) -> Json:
    return COMMON | dict(zip(SIZE_KEYS, SHAPES[shape], strict=True))


def _random(name: str, shape: Shape) -> Tensor:
    def read(start: int, stop: int) -> Array:
        noise = np.random.default_rng([zlib.crc32(name.encode()), start]).standard_normal(
            (stop - start, *shape[1:]), "f4"
        )
        return (0.02 * noise + (len(shape) == 1)).astype(BF16)

    return Tensor(shape, BF16, read, name)


def save_huggingface(shape: str, ranks: Path, folder: Path) -> None:
    spec, tokenizer = read_spec(config_of(shape), Notes()), with_frame(read_ranks(ranks), adds_bos=True, adds_eos=False)
    tensors = {name: _random(name, size) for name, size in spec.shapes().items()}
    write_checkpoint(Model(spec, tensors, tokenizer, (128001,), {}), folder, 2)


def save_in_shards(huggingface: Path, folder: Path) -> None:
    """The same model in two shards in the order of its layers, so that neither is the checkpoint's own file."""
    tensors = list(read_checkpoint(huggingface).tensors.items())
    places: dict[str, str] = {}
    for number, shard in enumerate((tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]), 1):
        name = f"model-{number:05}-of-00002.safetensors"
        write_in_order(folder / name, dict(shard), Progress(f"writing {name}", len(shard)))
        places |= dict.fromkeys(dict(shard), name)
    write_json(folder / INDEX_FILE, {"metadata": {}, "weight_map": places})
    for path in sorted(huggingface.glob("*.json")):
        if path.name != INDEX_FILE:
            shutil.copy(path, folder)


def save_meta(shape: str, ranks: Path, huggingface: Path, folder: Path) -> None:
    """With the head stored apart, so that normalize has to find that it is tied."""
    spec = read_spec(config_of(shape), Notes())
    params: Json = {
        "dim": spec.hidden_size,
        "n_layers": spec.layers,
        "n_heads": spec.heads,
        "n_kv_heads": spec.kv_heads,
    }
    params |= {"vocab_size": spec.vocab_size, "multiple_of": 256, "ffn_dim_multiplier": 1.5 if shape == "1B" else 1.0}
    rest = {"norm_eps": spec.norm_eps, "rope_theta": spec.rope.theta, "use_scaled_rope": True}
    write_json(folder / "params.json", params | rest)
    shutil.copyfile(ranks, folder / "tokenizer.model")
    write_json(names := folder / "names.json", {name: _metas_name(name) for name in spec.shapes()})
    python = ensure_image("reference", 2).unpacked() / PREFIX / "bin/python"
    subprocess.run([python, "-c", PICKLE, huggingface, names, folder / "consolidated.00.pth"], check=True)
    names.unlink()


def _metas_name(name: str) -> str:
    for metas, ours in (MODULES | LAYER_MODULES).items():
        name = name.replace(f"{ours}.", f"{metas}.")
    return name.removeprefix("model.")
