"""Loads a checkpoint in float32 and computes the logits of a reference's windows. Runs in the reference's image."""

import sys
from pathlib import Path

import torch
import transformers

from weightsmith.evaluate.reference.expected import read_expected

checkpoint, reference = map(Path, sys.argv[1:])
model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
with torch.inference_mode():
    for window in read_expected(reference).windows:
        model(input_ids=torch.tensor([window.ids]), use_cache=False)
