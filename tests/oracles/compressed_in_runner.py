"""A source that compressed-tensors has packed, in the runner and in that library."""

import shutil
from pathlib import Path

import torch
from quantized_sources import compressed

from weightsmith.running.runner import load_runner

IDS = list(range(5, 25))


def answer(base, folder, weights):
    with torch.no_grad():
        wanted = compressed(base, shutil.copytree(base, Path(folder)), IDS, weights)
    runner = load_runner(Path(folder))
    return float(abs(runner.forward(IDS).logits[0].numpy() - wanted).max()), runner.unexpected
