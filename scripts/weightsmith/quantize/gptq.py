"""Rounds a matrix so that what is still to come makes up for each error: later inputs, and later outputs.

Along the inputs this is GPTQ (Frantar et al., 2022), group by group, with each group's scale searched for when its
turn comes. Along the outputs it is the same idea on their Hessian, as in YAQA (Tseng et al., 2025).
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from weightsmith.model.grid import Grid
from weightsmith.model.quantized import Rounded
from weightsmith.model.tensors import F32, Array
from weightsmith.quantize.cholesky import Damping, damped_factor
from weightsmith.quantize.hessians import on_device_of
from weightsmith.quantize.search import Codec, Feedback
from weightsmith.running.tiles import for_each, tiles

# A short text misleads about correlations.
INPUT_DAMPING, OUTPUT_DAMPING = Damping(0.3, 0.01), Damping(0.7, 0.05)
# These rows are rounded together, and only later ones make up for them.
ROWS_A_TURN = 64
ROWS_FOR_A_WORKER = 32
# How much of the grid's leeway a row may use.
ROW_SHARE = 0.9


class Gptq:
    """Rounds the matrices that read one input, onto grids with one size of group."""

    def __init__(self, hessian: Any, columns: Array, group: int, pool: Executor, *, keeps_runs: bool) -> None:
        """`columns` are the inputs as the matrix has them. A codebook `keeps_runs` of them in their order."""
        sizes = hessian.diagonal().cpu().numpy()[columns].reshape(-1, group)
        # The largest inputs go first, while the most others are left to make up for them.
        within = np.arange(group)[None] if keeps_runs else np.argsort(-sizes, axis=1, kind="stable")
        starts = np.arange(0, sizes.size, group)[:, None]
        order = (starts + within)[np.argsort(-sizes.sum(axis=1), kind="stable")].ravel()
        self._shares, self._importance = _factors(hessian, on_device_of(hessian, columns[order]), INPUT_DAMPING, pool)
        self.feedback = Feedback(order, self._shares.cpu().numpy(), self._importance.cpu().numpy())

    def costs(self, errors: Array) -> Array:
        """Returns what each row's errors add to its squared output, for inputs whose squares sum to 1."""
        left = on_device_of(self._shares, errors[:, self.feedback.order]) @ self._shares.T
        trace = len(self._shares) * INPUT_DAMPING.growth
        costs: Array = (left.square() @ self._importance / trace).cpu().numpy()
        return costs


@dataclass(frozen=True)
class Turns:
    """Rows that make up for each other, in the order of their turns."""

    places: Array
    shares: Any
    """For each row, how much of the error of each row of an earlier turn it takes over."""
    share_left: float
    """What that leaves of the loss that the rows would have on their own."""

    @classmethod
    def of(cls, places: Array, hessian: Any) -> "Turns":
        """Returns the turns for some rows, from the Hessian of their outputs."""
        order = hessian.diagonal().argsort(descending=True, stable=True)
        shares, importance = _factors(hessian, order, OUTPUT_DAMPING, None)
        left = 0.0
        for turn in tiles(len(order), ROWS_A_TURN):
            own, earlier = shares[turn, turn], shares[turn, : turn.start]
            left += float(importance[turn] @ own.square().sum(dim=1))
            earlier[:] = torch.linalg.solve_triangular(own, earlier, upper=False)
        return cls(places[order.numpy()], shares, left / (len(order) * OUTPUT_DAMPING.growth))


def turns_of(blocks: Iterable[tuple[Array, Any]], pool: Executor) -> list[Turns]:
    """Returns the turns for each block of rows. Takes their places, with the Hessian of their outputs."""
    return list(pool.map(lambda block: Turns.of(*block), blocks))


def round_rows(
    rows: Array, targets: Array, codec: Codec, feedback: Feedback | None, turns: Iterable[Turns], pool: Executor
) -> Rounded:
    """Returns the codes that come closest to `targets`, within the grid's leeway around the source's `rows`."""
    result, errors = empty_codes(rows.shape, codec.grid), np.empty_like(rows)

    def round_tile(places: Array, shares: Any, earlier: Array) -> None:
        wanted = targets[places]
        if len(earlier):
            wanted += (shares @ torch.from_numpy(errors[earlier])).numpy()
        rounded = codec.round(wanted, feedback)
        values = rounded.values(codec.grid)
        # Such a row is tried again without the corrections, and in the end on its own.
        for fallback in (feedback, None):
            if (far := np.flatnonzero(_is_too_far(values, rows[places], codec.grid))).size:
                put(rounded, far, codec.round(rows[places[far]], fallback))
                values = rounded.values(codec.grid)
        errors[places] = targets[places] - values
        put(result, places, rounded)

    for at_once in _tiles_by_turn(len(rows), list(turns)):
        for_each(lambda tile: round_tile(*tile), at_once, pool)
    return result


def _tiles_by_turn(count: int, all_turns: list[Turns]) -> Iterator[list[tuple[Array, Any, Array]]]:
    """Yields the work that can be done at once: places of rows, their shares, and the places that those apply to."""
    if not all_turns:
        places = np.arange(count)
        yield [(places[tile], None, places[:0]) for tile in tiles(count, ROWS_FOR_A_WORKER)]
    for first in range(0, max((len(each.places) for each in all_turns), default=0), ROWS_A_TURN):
        yield [
            (each.places[tile], each.shares[tile, :first], each.places[:first])
            for each in all_turns
            for tile in tiles(min(first + ROWS_A_TURN, len(each.places)), ROWS_FOR_A_WORKER, start=first)
        ]


def empty_codes(shape: tuple[int, ...], grid: Grid) -> Rounded:
    """Returns room for a matrix's codes."""
    count, width = shape
    blocks = np.empty((count, width // grid.block, 2), F32) if grid.block else None
    scales, offsets = np.empty((2, count, width // grid.group), F32)
    return Rounded(np.empty(shape, np.uint8), scales, offsets, blocks)


def put(whole: Rounded, places: Array | slice, some: Rounded) -> None:
    """Copies some rows' codes to their places in a matrix's."""
    for name, values in vars(some).items():
        if values is not None:
            getattr(whole, name)[places] = values


def rows_of(whole: Rounded, places: slice) -> Rounded:
    """Returns the codes of some of a matrix's rows."""
    return Rounded(**{name: values[places] for name, values in vars(whole).items() if values is not None})


def _is_too_far(values: Array, rows: Array, grid: Grid) -> Array:
    """Written so that a value that is not finite is too far."""
    errors, sizes = (np.linalg.norm(each, axis=1) for each in (values - rows, rows))
    is_near: Array = errors <= ROW_SHARE * grid.leeway.row_error * sizes
    return ~is_near


def _factors(hessian: Any, order: Any, damping: Damping, pool: Executor | None) -> tuple[Any, Any]:
    """Returns `Feedback`'s shares and importance, for the damped Hessian over the mean of its diagonal."""
    factor = damped_factor(hessian, order, damping, pool)
    diagonal = factor.diagonal().clone()
    return factor.div_(diagonal[:, None]), diagonal.square()
