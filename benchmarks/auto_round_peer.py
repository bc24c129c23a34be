"""Tunes a checkpoint with auto-round, and prints CPU time and mean KL. calibration.py runs this in the reference image.

Its arguments are the checkpoint, the calibration text, the steps for each layer, and folders of the gate's reference.
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers
from auto_round import AutoRound

from weightsmith.evaluate.metrics.logits import Comparison
from weightsmith.evaluate.reference.expected import read_expected

WINDOW_TOKENS = 512


def main(checkpoint: str, text: str, steps: str, *references: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    ids = tokenizer(Path(text).read_text(encoding="utf-8"), return_tensors="pt").input_ids
    windows = [window for window in ids.split(WINDOW_TOKENS, dim=1) if window.shape[1] == WINDOW_TOKENS]
    started = time.process_time()
    grid = {"bits": 4, "group_size": 64, "sym": True}
    # One window a step, which gives it the most steps for its time. Few processors have fast 16-bit products.
    tuning = {"iters": int(steps), "batch_size": 1, "amp": False, "device_map": "cpu", "enable_torch_compile": False}
    data = {"dataset": windows, "nsamples": len(windows), "seqlen": WINDOW_TOKENS}
    model = AutoRound(model, tokenizer, **grid, **tuning, **data).quantize()[0].float()
    seconds, divergences = time.process_time() - started, []
    for folder in map(Path, references):
        comparison = Comparison()
        for window in read_expected(folder).windows:
            with torch.no_grad():
                logits = model(torch.tensor([window.ids])).logits[0].numpy()
            comparison.add(window.logits(folder), logits, kinds=window.kinds)
        divergences.append(comparison.mean_kl)
    print(json.dumps([seconds, *divergences]))


if __name__ == "__main__":
    main(*sys.argv[1:])
