"""Inputs varied one at a time. `levels` is (distinct points, inputs), as `level_numbers` gives."""

import numpy as np
from scipy.special import bdtrc

from uqbands.data.repeats import first_rows, in_order_seen, linked
from uqbands.numerics.arrays import Array, Indices

from .steps import MOST_ROWS, keys_without_each


def base_point(x: Array, levels: Indices, counts: Indices) -> Array | None:
    """Return the point from which nearly every run differs in one input at most, if there is one."""
    usual = np.array([np.bincount(column, counts).argmax() for column in levels.T])
    moved = levels != usual
    moves = np.count_nonzero(moved, axis=1)
    swept = np.count_nonzero(moved[moves == 1].any(axis=0))
    if swept < 2 or np.mean(moves <= 1) < 0.8 or counts[moves == 0].sum() > 0.4 * counts.sum():
        return None
    if np.median(counts[moves == 1]) < counts[moves == 1].max():
        return None  # the axes of inputs that are often zero, or that code a category, repeat unevenly
    # Independent inputs that often take one value also lie on the axes, but less regularly.
    rates = np.average(moved, axis=0, weights=counts)
    one_move = np.prod(1 - rates) * np.sum(rates / (1 - rates))
    if (moves > 1).any() and bdtrc(counts[moves == 1].sum() - 1, counts.sum(), one_move) > 1e-3:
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


def is_walk(levels: Indices) -> bool:
    """Tell whether most rows move one input of the row before, a different one each time, as in Morris' screening."""
    moved = levels[1:] != levels[:-1]
    single = np.count_nonzero(moved, axis=1) == 1
    if levels.shape[1] < 3 or len(levels) < 12 or single.mean() < 0.8 * MOST_ROWS:
        return False
    nodes = np.prod(levels.max(axis=0) + 1, dtype=float)
    return bool(moved[single].mean(axis=0).max() < 0.45 and nodes > 1.5 * len(levels))
