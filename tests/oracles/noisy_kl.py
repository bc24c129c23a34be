"""The KL that our sensitivities predict for noise in a matrix, and the one that transformers then has."""

import tempfile
from pathlib import Path

import torch
import transformers

from weightsmith.quantize.sensitivity import Sensitivities, measure_sensitivities
from weightsmith.running.runner import load_runner
from weightsmith.running.workers import Workers

NOISE = 1e-3


def answer(folder, names):
    torch.manual_seed(0)
    texts = torch.randint(700, (8, 128))
    runner = load_runner(Path(folder))
    with tempfile.TemporaryDirectory() as output:
        measure_sensitivities(runner, texts.tolist(), Path(output), Workers(1))
        found = Sensitivities(Path(output))
        predicted = [float(found.of_rows(runner.module.get_parameter(name)).sum()) * NOISE**2 / 2 for name in names]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    before, measured = model(texts).logits.double().log_softmax(-1), []
    for name in names:
        weight = model.get_parameter(name)
        weight += (noise := NOISE * torch.randn_like(weight))
        after = model(texts).logits.double().log_softmax(-1)
        measured.append(float((before.exp() * (before - after)).sum(-1).mean()))
        weight -= noise
    return predicted, measured
