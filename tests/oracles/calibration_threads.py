"""A digest of all that calibration computes, on each number of threads."""

import hashlib
import tempfile
from itertools import cycle
from pathlib import Path

import torch
from weightsmith.quantize.measure import measure_hessians

from weightsmith.quantize import sampling
from weightsmith.quantize.sensitivity import measure_sensitivities
from weightsmith.running.device import workers
from weightsmith.running.runner import load_runner

WINDOWS = [list(range(start, start + length)) for start, length in ((5, 200), (300, 200), (600, 31))]


def digest_on(folder, threads):
    digest, runner = hashlib.sha256(), load_runner(folder)
    torch.set_num_threads(threads)
    with workers(threads) as pool, tempfile.TemporaryDirectory() as output:
        # The logits behind the text, since a last bit changes a drawn token only rarely.
        with runner.module.register_forward_hook(lambda _, __, found: digest.update(found.logits.numpy().tobytes())):
            sampling.write_texts(runner, cycle([[5]]), 200, [], pool)
        measure_hessians(runner, WINDOWS, Path(output), pool)
        for path in sorted(Path(output).iterdir()):
            digest.update(path.read_bytes())
        for found in measure_sensitivities(runner, WINDOWS[1:], pool).values():
            digest.update(found.rows.tobytes() + found.columns.tobytes())
    return digest.hexdigest()


def answer(folders, thread_counts):
    sampling.TEXT_TOKENS = 8
    return [[digest_on(Path(folder), count) for count in thread_counts] for folder in folders]
