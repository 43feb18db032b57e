"""Planned designs: grids, the inputs that take a few levels, and inputs that are varied one at a time.

`levels` is (distinct points, inputs), as `level_numbers` gives.
"""

from math import prod

import numpy as np
from scipy.special import bdtrc

from uqbands.data.columns import Column
from uqbands.data.repeats import first_rows, in_order_seen, linked
from uqbands.numerics.arrays import Array, Indices

from .steps import keys_without_each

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


def base_point(x: Array, levels: Indices, counts: Indices) -> Array | None:
    """Return the point from which nearly every run differs in one input at most, if there is one."""
    modes = np.array([np.bincount(column, counts).argmax() for column in levels.T])
    moved = levels != modes
    moves = np.count_nonzero(moved, axis=1)
    swept = np.count_nonzero(moved[moves == 1].any(axis=0))
    if swept < 2 or np.mean(moves <= 1) < 0.8 or counts[moves == 0].sum() > 0.4 * counts.sum():
        return None
    if np.median(counts[moves == 1]) < counts[moves == 1].max():
        return None  # the axes of inputs that are often zero, or that code a category, repeat unevenly
    # Independent inputs that often take one value also lie on the axes, but less regularly.
    rates = np.average(moved, axis=0, weights=counts)
    one_move = np.prod(1 - rates) * np.sum(rates / (1 - rates))
    if (moves > 1).any() and bdtrc(counts[moves == 1].sum() - 1, counts.sum(), one_move) > 3e-3:
        return None
    return x[moved.argmin(axis=0), np.arange(x.shape[1])]


def separate_sweeps(levels: Indices) -> Indices | None:
    """Return each point's group, if the points are sweeps around several random base points."""
    rows = np.arange(len(levels))
    if levels.shape[1] < 2 or (levels.max(axis=0) + 1 == len(rows)).any():
        return None
    partners = [first_rows(same)[same] for same in map(in_order_seen, keys_without_each(levels))]
    groups = linked(len(rows), np.tile(rows, len(partners)), np.concatenate(partners))
    sizes = np.bincount(groups)
    if np.mean(sizes[groups] > 2) < 0.7 or sizes.max() > len(rows) / 3:
        return None
    if levels.shape[1] == 2 and np.mean(sizes == np.median(sizes)) < 0.9:
        return None  # with two inputs any tie makes a link, and rounding makes uneven groups
    # Discrete inputs also have such neighbours, but share their values between the groups.
    private = [np.mean(groups == groups[first_rows(column)[column]]) for column in levels.T]
    return groups if np.median(private) >= 0.7 else None


def is_walk(levels: Indices, counts: Indices) -> bool:
    """Tell whether the points were reached by moving one input at a time, as in a screening or a coordinate search."""
    count, inputs = levels.shape
    if inputs < 2 or count < 12 or (levels.max(axis=0) + 1 == count).any():
        return False
    moved = levels[1:] != levels[:-1]
    single = np.count_nonzero(moved, axis=1) == 1
    is_sparse = np.prod(levels.max(axis=0) + 1, dtype=float) > 1.5 * count
    if inputs > 2 and is_sparse and single.mean() > 0.7 and moved[single].mean(axis=0).max() < 0.45:
        return True
    # In any order, they lie on lines along several axes. A grid's points lie on several such lines at once.
    on_line = np.array([np.bincount(same)[same] >= 4 for same in map(in_order_seen, keys_without_each(levels))])
    on_one = on_line.sum(axis=0) == 1
    if counts.max() > max(inputs, 0.1 * counts.sum()) or on_one.mean() < 0.75:
        return False  # inputs that are often zero lie on the axes too, but repeat the origin
    return bool(on_line[:, on_one].mean(axis=1).max() < 0.75 and is_sparse)
