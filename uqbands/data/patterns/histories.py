"""An optimiser's history: runs that cluster around one point on ever smaller scales, or that follow one another.

The thresholds separate the histories of SciPy's optimisers from random designs with heavy tails, correlations or sorted
rows. `benchmarks/audit.py` counts the designs that they misjudge.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import bdtrc, betainc, ndtr

from uqbands.data.repeats import first_rows, projected
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

from .copies import robustly_scaled

_FALSE_ALARM_RATE = 1e-4
_MIN_POINTS, _MAX_POINTS = 12, 400
_MAX_DISCRETE_LEVELS = 8


def optimiser_evidence(x: Array, groups: Indices) -> str | None:
    """Return "history" if the runs cluster, and "order" if only the order of their rows is that of a search.

    `groups` join near-copies, whose closeness is no sign of an optimiser.
    """
    runs, copies = _subsample(x[first_rows(groups)]), float(np.median(np.bincount(groups)))
    if len(runs) >= _MIN_POINTS and _has_cluster(runs, 1.0):
        return "history"
    # The end of a search may have been taken for one group of copies.
    if groups.max() + 1 < len(x) and len(rows := _subsample(x)) >= _MIN_POINTS and _has_cluster(rows, copies):
        return "history"
    return "order" if len(runs) >= _MIN_POINTS and _is_in_search_order(runs) else None


def _subsample(x: Array) -> Array:
    """Return some distinct points in their order, without the inputs that take only a few values."""
    sample = x[evenly_spaced(len(x), _MAX_POINTS)]
    sample = sample[:, [len(np.unique(column)) > _MAX_DISCRETE_LEVELS for column in sample.T]]
    return sample[np.sort(np.unique(sample, axis=0, return_index=True)[1])] if sample.size else sample[:0]


def _has_cluster(x: Array, copies: float) -> bool:
    """Under a density of dimension d, the k-th and m-th neighbours' distances have (r_k/r_m)ᵈ ~ Beta(k, m − k)."""
    count, z = len(x), _whitened(projected(robustly_scaled(x)))
    distances = cdist(z, z)
    radii = np.sort(distances, axis=1)
    # A marginal may pile up against its own bound, so it takes far more to call a cluster in a corner a history.
    margins = np.minimum(x - x.min(axis=0), x.max(axis=0) - x) / np.ptp(x, axis=0)
    inside = margins.max(axis=1) > 0.03
    dimension = np.clip(min(_count_continuous(x), z.shape[1]), 1, 3)
    for inner, outer in ((0.125, 0.5), (0.25, 0.75), (0.4, 0.85)):
        k, m = round(inner * count), round(outer * (count - 1))
        if k < max(4, 2 * copies):
            continue
        ratios = radii[:, k] / radii[:, m]
        p_values = count * betainc(k / copies, (m - k) / copies, ratios ** np.where(inside, dimension, dimension / 6))
        # Points along a line have the ratio k/m. One input alone has no other to confirm its cluster.
        largest = (0.7 if dimension > 1 else 0.12) * k / m
        clustered = (p_values < _FALSE_ALARM_RATE) & (ratios < np.where(inside, largest, 1e-3))
        centre = np.argmin(np.where(clustered, ratios, np.inf))
        if clustered[centre] and _is_joint(x, distances[centre] <= radii[centre, k]):
            return True
    return False


def _whitened(z: Array) -> Array:
    directions, spreads, _ = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)
    return directions[:, spreads > 1e-6 * spreads[0]]


def _is_joint(x: Array, cluster: Mask) -> bool:
    """Tell whether the same runs cluster on every input. Independent inputs with peaked laws cluster separately."""
    within = np.sort(np.count_nonzero((x >= x[cluster].min(axis=0)) & (x <= x[cluster].max(axis=0)), axis=0))
    if len(within) == 1:
        return True
    return bool(bdtrc(cluster.sum() - 1, within[0], np.prod(within[1:4] / len(x))) < 10 * _FALSE_ALARM_RATE)


def _count_continuous(x: Array) -> int:
    """Count the inputs that have no frequent value."""
    return sum(int(np.unique(column, return_counts=True)[1].max()) < 0.2 * len(x) for column in x.T)


def _is_in_search_order(x: Array) -> bool:
    """Tell whether the rows' order is that of a search, and not of chance or of a sorted table."""
    count, third = len(x), len(x) // 3
    if x.shape[1] < 2 or min(len(np.unique(column)) for column in x.T) < 0.6 * count:
        return False
    z, ranks, order = robustly_scaled(x), np.argsort(np.argsort(x, axis=0), axis=0), np.linspace(-1, 1, count)
    shrinking = np.median(np.std(z[-third:], axis=0) / np.maximum(np.std(z[:third], axis=0), 1e-300))
    steps = np.median(np.abs(np.diff(ranks, axis=0)), axis=0).max()
    if steps <= 1:
        return bool(shrinking < 0.4)  # a descent along a smooth path

    # A population closes in on the middle of the runs, whereas a sorted table crosses from one side to the other.
    centred = ranks - (count - 1) / 2
    drift = np.var(centred @ np.linalg.lstsq(centred, order)[0]) / np.var(order)
    closing = np.corrcoef(np.abs(centred).sum(axis=1), order)[0, 1]
    if shrinking < 0.7 and drift < 0.35 and ndtr(closing * np.sqrt(count)) < 3 * _FALSE_ALARM_RATE:
        return True
    # A simplex wanders. Two random rows are 0.29 of the ranks apart, and about a sorted table's trend, independent.
    wander = ranks - np.vander(order, 4) @ np.polyfit(order, ranks, 3)
    following = np.sum(wander[1:] * wander[:-1], axis=0) / np.maximum(np.sum(wander**2, axis=0), 1e-300)
    typical = np.sort(following)[(len(following) - 1) // 2]
    return bool(steps < 0.2 * count and typical > 0.25 and ndtr(-typical * np.sqrt(z.size)) < 10 * _FALSE_ALARM_RATE)
