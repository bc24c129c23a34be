"""The KL that our sensitivities predict for noise in a matrix, and the one that transformers then has."""

from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from weightsmith.quantize.layerwise import workers

from weightsmith.evaluate.reference.streamed import read_config, safetensors_loaders
from weightsmith.quantize.sensitivity import SensitivityMeter

NOISE = 1e-3


def answer(folder, names):
    torch.manual_seed(0)
    texts, loaders = torch.randint(700, (8, 128)), safetensors_loaders(Path(folder).glob("*.safetensors"))
    totals = []
    for is_small in (True, False):
        with patch.object(SensitivityMeter, "is_small", is_small):
            meter = SensitivityMeter(read_config(Path(folder)), lambda name: loaders[name](), workers(1))
        for text in texts:
            meter.add(text.tolist())
        totals.append([float(meter.results()[name].rows.sum()) * NOISE**2 / 2 for name in names])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    before, measured = model(texts).logits.double().log_softmax(-1), []
    for name in names:
        weight = model.get_parameter(name)
        weight += (noise := NOISE * torch.randn_like(weight))
        after = model(texts).logits.double().log_softmax(-1)
        measured.append(float((before.exp() * (before - after)).sum(-1).mean()))
        weight -= noise
    return *totals, measured
