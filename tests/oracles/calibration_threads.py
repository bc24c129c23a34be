"""A digest of all that calibration computes, on each number of threads."""

import hashlib
import tempfile
from itertools import cycle, product
from pathlib import Path

import torch
from quantising import Calibration, digests

from weightsmith.quantize import sampling
from weightsmith.running.runner import load_rough_runner, load_runner
from weightsmith.running.workers import Workers

WINDOWS = [list(range(start, start + length)) for start, length in ((5, 100), (300, 40), (600, 7))]


def digest_on(folder, kernel, threads, load):
    digest, runner = hashlib.sha256(), load(folder, "cpu")
    torch.set_num_threads(threads)
    with Workers(threads) as pool, tempfile.TemporaryDirectory() as output:
        # The logits behind the text, since a last bit changes a drawn token only rarely.
        with runner.module.register_forward_hook(lambda _, __, found: digest.update(found.logits.numpy().tobytes())):
            sampling.write_texts(runner, cycle([[5]]), 200, [], pool)
        calibration = Calibration(folder, runner, WINDOWS, kernel, output, pool)
        found = digests(calibration.sensitivities()), digests(calibration.codes()), calibration.losses()
        digest.update(repr(found).encode())
    return digest.hexdigest()


def answer(folders, kernel, thread_counts):
    sampling.TEXT_TOKENS = 8
    cases = product(map(Path, folders), (load_runner, load_rough_runner))
    return [[digest_on(folder, kernel, count, load) for count in thread_counts] for folder, load in cases]
