"""The step that measures what it costs that llama.cpp rounds the head's inputs to 8 bits, with one scale a block.

On a CPU those blocks are as long as the head's own. A few huge inputs, as GPT-2 has, leave nothing of the 255 beside
them, however well the weights are rounded.
"""

from typing import Any

import torch

from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job
from weightsmith.quantize.windows import calibration_windows
from weightsmith.running.products import Weight, product
from weightsmith.running.runner import Runner, load_runner
from weightsmith.running.workers import Workers
from weightsmith.targets.gguf.head import HEAD_NOISE_FILE

BLOCKS = (32, 256)
TOKENS = 128


def run(job: Job) -> None:
    """Writes the mean KL for each length of block that divides the head's rows, on the start of the text."""
    with Workers(job.threads) as pool:
        runner = load_runner(job.inputs / "checkpoint")
        ids = calibration_windows(job.inputs, runner.context)[0][:TOKENS]
        blocks = [block for block in BLOCKS if runner.head is not None and runner.head.shape[1] % block == 0]
        with runner.sharing_products(pool):
            exact = _log_probabilities(runner, ids, None)
            gaps = {block: exact - _log_probabilities(runner, ids, block) for block in blocks}
    noise = {str(block): max(float((exact.exp() * gap).nansum(dim=1).mean()), 0) for block, gap in gaps.items()}
    write_json(job.output / HEAD_NOISE_FILE, noise)


def _log_probabilities(runner: Runner, ids: list[int], block: int | None) -> Any:
    def multiply(weight: Weight, inputs: Any, is_transposed: bool) -> Any:
        return product(weight, _in_8_bits(inputs, block) if block and weight is runner.head else inputs, is_transposed)

    with runner.products.taken_over(multiply):
        return runner.forward(ids).logits[0].log_softmax(dim=-1)


def _in_8_bits(inputs: Any, block: int) -> Any:
    blocks = inputs.reshape(len(inputs), -1, block)
    steps = blocks.abs().amax(dim=2, keepdim=True).clamp(min=torch.finfo(torch.float32).eps) / 127
    return ((blocks / steps).round() * steps).reshape(inputs.shape)
