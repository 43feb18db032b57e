"""Grids, and the inputs that take a few levels. `levels` is (distinct points, inputs), as `level_numbers` gives."""

from math import prod

import numpy as np

from uqbands.data.columns import Column
from uqbands.numerics.arrays import Indices

_MIN_NODE_SHARE = 0.72  # the share of a grid's nodes that must have been run
_MAX_COARSE_LEVELS = 8


def is_grid(levels: Indices, counts: Indices) -> bool:
    """Tell whether the points are most nodes of a factorial, or a regular fraction of one, and not random draws."""
    points, inputs = levels.shape
    if inputs < 2 or points < 8:
        return False
    # A planned design runs its nodes equally often, perhaps but for its centre. Chance does not.
    if np.count_nonzero(counts != np.median(counts)) > max(1, 0.1 * points):
        return False
    if _is_symmetric(levels):
        return True
    sizes = [np.bincount(column) for column in levels.T]
    # A few points may lie off the grid: their levels are run once or twice.
    common = [size > min(2, size.max() / 3) for size in sizes]
    on_grid = np.all([is_common[column] for is_common, column in zip(common, levels.T, strict=True)], axis=0)
    shape = [int(is_common.sum()) for is_common in common]
    if on_grid.mean() < 0.8 or min(size.max() for size in sizes) < 2 or min(shape) < 2:
        return False
    nodes = prod(shape)
    # Random draws with no repeats would leave a small grid this full by chance.
    return bool(on_grid.sum() >= (_MIN_NODE_SHARE if points >= 24 else 0.8) * nodes) or _is_orthogonal(levels[on_grid])


def _is_symmetric(levels: Indices) -> bool:
    """Tell whether a design of five levels at most is its own mirror image, as response-surface designs are."""
    top = levels.max(axis=0)
    return int(top.max()) < min(5, len(levels) / 2) and set(map(tuple, levels)) == set(map(tuple, top - levels))


def _is_orthogonal(levels: Indices) -> bool:
    """Tell whether each pair of neighbouring inputs is a full factorial, run equally often, on three inputs or more."""
    pairs = zip(levels.T[:-1], levels.T[1:], strict=True)
    for one, other in pairs:
        sizes = np.unique(one * (other.max() + 1) + other, return_counts=True)[1]
        if np.ptp(sizes) or len(sizes) < len(np.unique(one)) * len(np.unique(other)):
            return False
    return levels.shape[1] > 2


def gridded_inputs(columns: tuple[Column, ...], levels: Indices, grid: bool) -> tuple[int, ...]:
    """Return the inputs whose levels are so far apart that leaving one run out tests nothing between them."""
    points, varying = len(levels), int(np.count_nonzero(levels.max(axis=0)))

    def is_gridded(column: Column, sizes: Indices) -> bool:
        if column.levels is None or grid:
            return column.levels is not None
        if np.ptp(sizes) <= 0.1 * sizes.max() + 1:  # levels that were planned
            return True
        # Not a count, nor a law with rare values, nor the fine lattice of rounded numbers.
        is_coarse = len(sizes) <= _MAX_COARSE_LEVELS or len(sizes) ** varying <= 2 * points
        return is_coarse and not column.is_count and bool(sizes.min() >= max(2, sizes.mean() / 5))

    return tuple(place for place, column in enumerate(columns) if is_gridded(column, np.bincount(levels[:, place])))
