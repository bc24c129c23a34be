"""The step that becomes `trtllm-serve`."""

import shutil
from pathlib import Path

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.base.step import Job
from weightsmith.evaluate.runtimes.serving import FOLDER, Serving, become

TOKENIZER_FOLDER = Path("tmp/tokenizer")
MODEL_TYPES = {"LlamaForCausalLM": "llama", "Phi3ForCausalLM": "phi3", "Qwen2ForCausalLM": "qwen2"}


def command(serving: Serving) -> list[str]:
    """Returns trtllm-serve's command line, with the engine's limits."""
    return serving.command(
        *("trtllm-serve", FOLDER, "--tokenizer", TOKENIZER_FOLDER, "--backend", "tensorrt"),
        *("--max_batch_size", serving.batch, "--max_seq_len", serving.context),
        *("--max_num_tokens", serving.batch * serving.prompt),
    )


def run(job: Job) -> None:
    """Becomes the server of the result's engine."""
    write_tokenizer_folder(FOLDER, TOKENIZER_FOLDER)
    become(command(Serving(**job.params)))


def write_tokenizer_folder(result: Path, folder: Path) -> None:
    """Writes the tokenizer beside a Hugging Face config, from which each chat takes the model's type."""
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(result / name, folder / name)
    model = read_json(result / "config.json")["pretrained_config"]
    config = {"model_type": MODEL_TYPES[model["architecture"]], "architectures": [model["architecture"]]}
    write_json(folder / "config.json", config | {"vocab_size": model["vocab_size"]})
