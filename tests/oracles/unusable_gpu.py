"""Runs steps with a PyTorch that claims to be built for CUDA, and so fails at its first use of the GPU."""

from pathlib import Path
from runpy import run_path
from unittest.mock import patch

import torch

ones = torch.ones


def failing(*sizes, device=None, **settings):
    if device == "cuda":
        raise RuntimeError("no kernel image is available")
    return ones(*sizes, device=device, **settings)


def answer(runner, jobs):
    with patch.object(torch.version, "cuda", "13.0"), patch.object(torch, "ones", failing):
        for job in jobs:
            run_path(runner)["run_here"](Path(job))
