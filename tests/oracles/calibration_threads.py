"""What calibration computes for a model outside the families, on each number of threads."""

import hashlib
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import torch

from weightsmith.base.step import Job
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.quantize import foreign, measure


def digest_on(inputs, output, threads):
    """Of the moments, and of the logits behind the text, since a last bit changes a drawn token only rarely."""
    digest, draw = hashlib.sha256(), foreign.drawn

    def noting(logits, draws):
        digest.update(logits.contiguous().numpy().tobytes())
        return draw(logits, draws)

    output.mkdir()
    torch.set_num_threads(threads)
    measure.run(Job({}, threads, inputs, output))
    for path in sorted(output.iterdir()):
        digest.update(path.read_bytes())
    torch.set_num_threads(threads)
    with patch.object(foreign, "drawn", noting), patch.object(foreign, "TEXT_TOKENS", 8):
        checkpoint = inputs / "checkpoint"
        foreign.write_foreign_texts(read_any_checkpoint(checkpoint), checkpoint, cycle([[5]]), 200, threads)
    return digest.hexdigest()


def answer(inputs, thread_counts):
    return [digest_on(Path(inputs), Path(inputs) / f"moments-{count}", count) for count in thread_counts]
