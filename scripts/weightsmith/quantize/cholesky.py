"""The Cholesky factor of a damped Hessian, computed in tiles that workers share."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from weightsmith.quantize.hessians import tile_size
from weightsmith.running.tiles import for_each, tiles


@dataclass(frozen=True)
class Damping:
    """What is added to a Hessian's diagonal, as shares of each entry and of their mean."""

    of_entry: float
    of_mean: float

    @property
    def growth(self) -> float:
        """Returns the factor by which it raises the trace."""
        return 1 + self.of_entry + self.of_mean

    def added_to(self, hessian: Any) -> Any:
        """Returns what each entry of the diagonal gains."""
        return self.of_entry * hessian.diagonal() + self.of_mean * mean_of_diagonal(hessian)


def mean_of_diagonal(hessian: Any) -> float:
    """Returns that mean, or 1 for a Hessian of zeros."""
    return float(hessian.diagonal().mean()) or 1.0


def damped_factor(hessian: Any, order: Any, damping: Damping, pool: Executor | None) -> Any:
    """Returns the lower triangular L for which LᵀL is the damped Hessian, in this order, over the mean of its diagonal.

    The usual factor has LLᵀ. This one is found from the last row upwards, and gives GPTQ's updates with no inversion.
    """
    size, mean = tile_size(hessian), mean_of_diagonal(hessian)
    factor, bands = torch.empty_like(hessian), tiles(len(hessian), size)

    def gather(band: slice) -> None:
        factor[band, : band.stop] = hessian[order[band]].index_select(1, order[: band.stop]) / mean
        factor[band, band.stop :] = 0

    def subtract_later_rows(band: slice, columns: slice) -> None:
        later = factor[band.stop :]
        factor[band, columns].addmm_(later[:, band].T, later[:, columns], alpha=-1)

    def divide(band: slice, columns: slice) -> None:
        factor[band, columns] = torch.linalg.solve_triangular(factor[band, band].T, factor[band, columns], upper=True)

    for_each(gather, bands, pool)
    factor.diagonal().add_(damping.added_to(hessian)[order] / mean)
    for band in reversed(bands):
        for_each(partial(subtract_later_rows, band), tiles(band.stop, size), pool)
        factor[band, band] = torch.linalg.cholesky(factor[band, band].flip(0, 1)).T.flip(0, 1)
        for_each(partial(divide, band), tiles(band.start, size), pool)
    return factor


def solved(factor: Any, columns: Any) -> Any:
    """Returns the x for which LᵀLx gives these columns."""
    halfway = torch.linalg.solve_triangular(factor.T, columns, upper=True)
    return torch.linalg.solve_triangular(factor, halfway, upper=False)
