"""GPTQ, the turns of the outputs and the correction on one made-up matrix, whose best answer is known."""

import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensor_map import Piece
from weightsmith.quantize import gptq
from weightsmith.quantize.cholesky import Damping, damped_factor, solved
from weightsmith.quantize.correction import Correction
from weightsmith.quantize.hessians import mirror, outer_sums, read_hessian, save_hessians
from weightsmith.quantize.parts import Part
from weightsmith.quantize.search import Codec
from weightsmith.running.workers import Workers

ROWS, WIDTH = 200, 256
WEIGHTS = np.float32(0.05 * np.random.default_rng(0).standard_normal((ROWS, WIDTH)))


@cache
def vectors(width):
    """Correlated, with a few loud channels, as in a real model. The second half is held out."""
    random = np.random.default_rng(width)
    common = random.standard_normal((2048, 16)) @ random.standard_normal((16, width))
    loudness = np.where(np.arange(width) % 50 == 3, 3, 1)
    return np.split(np.float32((common + 0.5 * random.standard_normal(common.shape)) * loudness), 2)


def hessian_of(seen):
    return torch.from_numpy(seen.T @ seen)


def row_errors(values, rows=WEIGHTS):
    return np.linalg.norm(values - rows, axis=1) / np.linalg.norm(rows, axis=1)


def on_grid(grid, kernel, pool):
    codec, (seen, unseen), (gradients, unseen_gradients) = Codec(grid, Path(kernel)), vectors(WIDTH), vectors(ROWS)

    def method(hessian):
        return gptq.Gptq(hessian, np.arange(WIDTH), grid.group, pool, keeps_runs=bool(grid.codebook))

    def rounded(hessian=None, of_outputs=None, rows=WEIGHTS, targets=None):
        feedback = None if hessian is None else method(hessian).feedback
        turns = [] if of_outputs is None else [gptq.Turns.of(np.arange(ROWS), of_outputs)]
        return gptq.round_rows(rows, rows if targets is None else targets, codec, feedback, turns, pool).values(grid)

    def loss(values):
        return float(np.square(unseen[:256] @ (values - WEIGHTS).T @ unseen_gradients[:256].T).mean())

    hessian, of_outputs = hessian_of(seen), hessian_of(gradients)
    plain, alone = rounded(), rounded(hessian)
    found = {
        "losses": {"plain": loss(plain), "gptq": loss(alone), "turns": loss(rounded(hessian, of_outputs))},
        "loss with the turns of other outputs": loss(rounded(hessian, of_outputs.flip(0, 1))),
        "leeway": grid.leeway.row_error,
    }

    with_zeros, few = WEIGHTS.copy(), seen[:3] * (np.arange(WIDTH) > 40)
    with_zeros[0], with_zeros[1, :64] = 0, 0
    poor = [(hessian_of(few), hessian_of(gradients[:3])), (0 * hessian, 0 * of_outputs)]
    results = [rounded(*hessians, with_zeros) for hessians in poor]
    found["row of zeros"] = max(float(np.abs(each[0]).max()) for each in results)
    found["with poor hessians"] = max(float(row_errors(each[1:], with_zeros[1:]).max()) for each in results)

    targets = WEIGHTS.copy()
    targets[::2], targets[1] = -targets[::2], np.nan
    found["far aims change nothing"] = np.array_equal(rounded(hessian, targets=targets), alone)
    is_far = row_errors(alone) > (limit := np.median(row_errors(alone)))
    with patch.object(gptq, "ROW_SHARE", limit / grid.leeway.row_error):
        found["far rows are plain"] = np.array_equal(rounded(hessian), np.where(is_far[:, None], plain, alone))
    return found


def corrections(pool):
    """For inputs that have shrunk by a factor, returns the error that is left and how much of the leeway is used."""
    (seen, unseen), leeway, found = vectors(WIDTH), GRIDS["Q4_0"].leeway, {}
    random = np.random.default_rng(1)
    outputs, columns = random.permutation(ROWS), random.permutation(WIDTH)
    part = Part("m", "m", Piece("m", tuple(outputs), tuple(columns), scale=0.3), None, None)
    rows = np.float32(0.3) * WEIGHTS[outputs][:, columns]
    for factor in (1, 0.9, 0.1):
        given = torch.from_numpy(factor * seen)
        for kind, wanted in (("inputs", seen), ("outputs", seen @ WEIGHTS.T)):
            cross = given.T @ torch.from_numpy(wanted)
            correction = Correction(given.T @ given, cross, pool, has_outputs=kind == "outputs")
            moved = correction.corrected(rows, part, outputs, leeway)
            exact = unseen[:, columns] @ rows.T
            found[f"{kind} {factor}"] = {
                "error": float(np.linalg.norm(factor * unseen[:, columns] @ moved.T - exact) / np.linalg.norm(exact)),
                "of the row's leeway": float(row_errors(moved, rows).max() / leeway.row_error),
                "of the gain's leeway": float(abs((moved * rows).sum() / (rows * rows).sum() - 1) / leeway.gain_error),
            }
    return found


def hessians(pool):
    (seen, others), weights = vectors(WIDTH), torch.rand(1024)
    seen, others = torch.from_numpy(seen * (np.arange(WIDTH) != 9)), torch.from_numpy(others[:, :70])
    own, cross = outer_sums(seen.split(700), weights.split(700), pool, others.split(700), torch.float32)
    mirror(own, pool)
    with tempfile.TemporaryDirectory() as folder:
        save_hessians(path := Path(folder, "a"), {"a": own.numpy})
        read, size = torch.from_numpy(read_hessian(read_safetensors(path), "a")), path.stat().st_size
    pairs = {"own": (own, seen.T * weights @ seen), "cross": (cross, seen.T * weights @ others), "read": (read, own)}
    return {name: float((a - b).norm() / b.norm()) for name, (a, b) in pairs.items()} | {"bytes": size / own.numel()}


def factors(pool):
    """Returns how far the factor in tiles is from the damped Hessian, and its solutions from LAPACK's in float64."""
    found = {}
    for width in (5, 192, 500):
        hessian, order, columns = hessian_of(vectors(width)[0]), torch.randperm(width), torch.randn(width, 3)
        factor, diagonal = damped_factor(hessian, order, Damping(0.3, 0.01), pool), hessian.diagonal()
        damped = (hessian + torch.diag(0.3 * diagonal + 0.01 * diagonal.mean()))[order][:, order] / diagonal.mean()
        exact = torch.linalg.solve(damped.double(), columns.double())
        pairs = ((factor.T @ factor, damped), (factor, factor.tril()), (solved(factor, columns), exact))
        found[width] = max(float((a - b).norm() / b.norm()) for a, b in pairs)
    return found


def answer(kinds, kernel):
    torch.manual_seed(0)
    with Workers(2) as pool:
        grids = {kind: on_grid(GRIDS[kind], kernel, pool) for kind in kinds}
        return {"grids": grids, "corrections": corrections(pool), "hessians": hessians(pool), "factors": factors(pool)}
