"""Random codes on GGUF's grids, and the steps that plan and write a calibrated GGUF."""

from pathlib import Path

import numpy as np

from support import gate
from weightsmith.model.gguf.codebooks import codebook
from weightsmith.model.quantized import Rounded


def random_rounded(grid, shape, seed=0):
    """Every code, multiple and entry is as likely as any other, and block scales have either sign."""
    random, (rows, width) = np.random.default_rng(seed), shape
    block = grid.block or grid.group
    factors = np.float16(random.normal(0, 0.003, (rows, width // block, 2))).astype(np.float32)
    factors[..., 1] *= grid.offset == "minimum"
    multiples = np.float32(random.choice(grid.multiples or [1], (2, rows, width // block, block // grid.group)))
    scales, minimums = (factors[..., n, None] * multiples[n] for n in range(2))
    offsets = -minimums if grid.offset == "minimum" else np.full_like(scales, grid.zero)
    codes = _codebook_codes(grid, shape, random) if grid.codebook else random.integers(2**grid.bits, size=shape)
    return Rounded(
        np.uint8(codes), scales.reshape(rows, -1), offsets.reshape(rows, -1), factors if grid.block else None
    )


def _codebook_codes(grid, shape, random):
    book = codebook(grid.codebook)
    magnitudes = random.choice(book.magnitudes, np.prod(shape) // book.magnitudes.shape[1]).reshape(-1, 8)
    signs = random.choice([-1, 1], magnitudes.shape)
    if book.has_even_signs:
        signs[:, -1] = signs[:, :-1].prod(axis=1)
    return np.searchsorted(grid.levels, signs * magnitudes).reshape(shape)


def planned(folder, lossless, tensor_map, kinds):
    """Takes the folders of a lossless GGUF and of its map. Returns each kind's plan."""
    jobs = [
        gate.lay_out(folder / f"{kind}.plan", "targets.gguf.plan", {"kind": kind}, artifact=lossless, map=tensor_map)
        for kind in kinds
    ]
    return dict(zip(kinds, map(gate.output, gate.run_in("llamacpp", jobs)), strict=True))


def written(*cases):
    """Each case is a new folder for the job, and those of a lossless GGUF, a plan and codes. Returns the artifacts."""
    jobs = [
        gate.lay_out(folder, "targets.gguf.pack", artifact=lossless, plan=plan, quantized=codes)
        for folder, lossless, plan, codes in cases
    ]
    return list(map(gate.output, gate.run_in("llamacpp", jobs)))


def plan_for(checkpoint, kind):
    """Takes a normalized model of a family. Returns the folders of its lossless GGUF and of the plan, made once."""
    lossless = Path(f"{checkpoint.folder}.lossless")
    if not lossless.exists():
        lossless.mkdir()
        checkpoint.gguf("lossless").rename(lossless / "model.gguf")
    if not (job := checkpoint.folder.with_name(f"{kind}.plan")).exists():
        planned(job.parent, lossless, gate.gguf_map(checkpoint.folder), [kind])
    return lossless, gate.output(job)
