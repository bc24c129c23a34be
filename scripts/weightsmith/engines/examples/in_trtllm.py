"""Continues a text with the engine in this folder: python3 generate.py "The capital of France is"

Needs the TensorRT-LLM release that engine.json names.
"""

import inspect
import json
import sys
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from tensorrt_llm.runtime import ModelRunnerCpp
from tokenizers import Tokenizer

MOST_NEW_TOKENS = 64
HERE = Path(__file__).parent


def main(prompt: str) -> None:
    """Prints the greedy continuation of a text."""
    description = json.loads((HERE / "engine.json").read_text())
    tokenizer, limits = Tokenizer.from_file(str(HERE / "tokenizer.json")), description["limits"]
    ends = np.atleast_1d(json.loads((HERE / "generation_config.json").read_text()).get("eos_token_id", -1)).tolist()
    ids = tokenizer.encode(prompt).ids
    if not 0 < len(ids) <= limits["prompt"]:
        sys.exit(f"The prompt has {len(ids)} tokens, and this engine takes 1 to {limits['prompt']}.")
    # Only the Jetson's release has it. Without it the weights are in memory twice.
    mapped = {"use_mmap": True} if "use_mmap" in inspect.signature(ModelRunnerCpp.from_dir).parameters else {}
    runner = ModelRunnerCpp.from_dir(
        str(HERE), rank=0, max_tokens_in_paged_kv_cache=description["cache_tokens"], **mapped
    )
    count, batch = min(MOST_NEW_TOKENS, limits["context"] - len(ids)), [torch.tensor(ids, dtype=torch.int32)]
    output = runner.generate(batch, max_new_tokens=count, end_id=ends[0], pad_id=0, top_k=1, return_dict=True)
    answer = output["output_ids"][0][0].tolist()[len(ids) : len(ids) + count]
    print(tokenizer.decode(list(takewhile(lambda token: token not in ends, answer))))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
