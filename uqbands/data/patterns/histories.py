"""An optimiser's history: runs that crowd around one point, on ever smaller scales."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import bdtrc, betainc

from uqbands.data.repeats import first_rows, projected
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

from .copies import evened

_BEYOND_CHANCE = 1e-4
_MOST_POINTS = 400
_CROWDED = 0.2  # the largest ratio of the crowd's radius to that of most runs


def is_history(x: Array, groups: Indices) -> bool:
    """`groups` join near-copies, whose own crowding is no sign of an optimiser."""
    usual_size = float(np.median(np.bincount(groups)))
    samples = [(x, usual_size)] if groups.max() + 1 == len(x) else [(x, usual_size), (x[first_rows(groups)], 1.0)]
    for points, size in samples:
        few = points[evenly_spaced(len(points), _MOST_POINTS)]
        few = few[:, [len(np.unique(column)) >= 8 for column in few.T]]
        few = few[np.sort(np.unique(few, axis=0, return_index=True)[1])] if few.size else few[:0]
        if len(few) >= 12 and (_crowds(few, size) or _closes_in(few)):
            return True
    return False


def _crowds(x: Array, copies: float) -> bool:
    """Under a density of dimension d, the k-th and m-th neighbours' distances have (r_k/r_m)ᵈ ~ Beta(k, m − k)."""
    count, z = len(x), projected(evened(x))
    distances = cdist(z, z)
    radii = np.sort(distances, axis=1)
    # A marginal may pile up against its own bound, so the crowd's centre must be inside on some input.
    margins = np.minimum(x - x.min(axis=0), x.max(axis=0) - x) / np.ptp(x, axis=0)
    inside = margins.max(axis=1) > 0.03
    dimension = _dimension(x)
    for inner, outer in ((0.125, 0.5), (0.25, 0.75), (0.4, 0.85)):
        k, m = round(inner * count), round(outer * (count - 1))
        if k < max(4, 1.5 * copies):
            continue
        ratios = radii[:, k] / radii[:, m]
        chances = count * betainc(k, m - k, ratios ** np.where(inside, dimension, dimension / 4))
        crowded = (chances < _BEYOND_CHANCE) & (ratios < np.where(inside, _CROWDED, 1e-3) ** (2 / dimension))
        centre = np.argmin(np.where(crowded, ratios, np.inf))
        if crowded[centre] and _is_joint(x, distances[centre] <= radii[centre, k]):
            return True
    return False


def _is_joint(x: Array, crowd: Mask) -> bool:
    """Tell whether the same runs crowd on every input. Independent inputs with peaked laws each crowd on their own."""
    within = np.sort(np.count_nonzero((x >= x[crowd].min(axis=0)) & (x <= x[crowd].max(axis=0)), axis=0))
    if len(within) == 1:
        return True
    return bool(bdtrc(crowd.sum() - 1, within[0], np.prod(within[1:4] / len(x))) < 10 * _BEYOND_CHANCE)


def _dimension(x: Array) -> float:
    """Return 2 if the points surely spread in two directions, and down to 1 if they may lie along a curve."""
    x = x[:, [np.unique(column, return_counts=True)[1].max() < 0.2 * len(x) for column in x.T]]
    if x.shape[1] < 2:
        return 1.0
    spreads = np.linalg.eigvalsh(np.corrcoef(np.argsort(np.argsort(x, axis=0), axis=0).T))
    return float(min(spreads.sum() / spreads.max(), 2))


def _closes_in(x: Array) -> bool:
    """Tell whether the last third of the rows keep to a small part of every input's earlier range."""
    late = len(x) // 3
    z, ranks = evened(x), np.argsort(np.argsort(x, axis=0), axis=0)
    shrinking = np.std(z[-late:], axis=0) / np.maximum(np.std(z[:late], axis=0), 1e-300)
    windows = (np.ptp(ranks[-late:], axis=0) + 1) / len(x)
    chance = np.prod(np.minimum(late * np.sort(windows)[:3] ** (late - 1), 1))
    # The last rows of a sorted table are close too, but at the end of an input's range.
    is_sorted = any((np.diff(column) >= 0).all() or (np.diff(column) <= 0).all() for column in x.T)
    return bool(x.shape[1] > 1 and np.median(shrinking) < 0.25 and chance < _BEYOND_CHANCE and not is_sorted)
