"""How much memory each use of the runner has allocated when a model's last layer has run."""

import ctypes
import gc
import tempfile
from itertools import cycle
from pathlib import Path

import torch
import transformers
from quantising import Calibration

from weightsmith.evaluate.reference.expected import Window
from weightsmith.quantize import sampling
from weightsmith.running.runner import load_runner
from weightsmith.running.workers import Workers

IDS = list(range(512))


class Allocations(ctypes.Structure):
    """glibc's `mallinfo2`. Unlike the resident set, it leaves out what has been freed."""

    _fields_ = (("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("unused", ctypes.c_size_t * 2),
                ("in_arenas", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))  # fmt: skip


def allocated():
    read = ctypes.CDLL(None).mallinfo2
    read.restype = Allocations
    return read().mapped + read().in_arenas


def growth(folder, use):
    gc.collect()
    before, seen, runner = allocated(), [], load_runner(folder)
    runner.is_small = False
    runner.layers[-1].register_forward_hook(lambda *_: seen.append(allocated() - before))
    use(runner)
    return max(seen)


def answer(config, depths, kernel):
    sampling.TEXT_TOKENS, found = 6, {}
    with Workers(1) as pool, tempfile.TemporaryDirectory() as root:

        def with_runner(runner):
            calibration.runner = runner
            return calibration

        uses = {
            "logits": lambda runner: list(runner.all_logits([Window(0, IDS)])),
            "text": lambda runner: sampling.write_texts(runner, cycle([[5]]), 6 * 128, [], pool),
            "sensitivities": lambda runner: with_runner(runner).sensitivities(),
            "rounding": lambda runner: with_runner(runner).codes(),
            "losses": lambda runner: with_runner(runner).losses(),
        }
        # The first depth once more, since a first run also fills PyTorch's own caches.
        for depth in (depths[0], *depths):
            layers = {"num_hidden_layers": depth, "layer_types": ["linear_attention", "full_attention"] * (depth // 2)}
            settings = transformers.AutoConfig.for_model(**config, **layers)
            transformers.AutoModelForCausalLM.from_config(settings, dtype=torch.bfloat16).save_pretrained(root)
            calibration = Calibration(root, load_runner(Path(root)), [IDS], kernel, root, pool)
            found[depth] = {name: growth(Path(root), use) for name, use in uses.items()}
    return [found[depth] for depth in depths]
