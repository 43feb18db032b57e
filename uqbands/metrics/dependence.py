"""Whether errors depend on something else: the width, or an input."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from uqbands.numerics.arrays import Array, evenly_spaced

from .scores import aligned

_MOST_PAIRS = 3000  # the statistic is quadratic; past this many, evenly spaced pairs stand for all
_MOST_PERMUTED = 600


def _centred_distances(values: Array, most: int) -> Array:
    kept = values[evenly_spaced(len(values), most)]
    distances = np.abs(kept[:, None] - kept)
    means = distances.mean(axis=0)
    distances -= means
    distances -= (means - means.mean())[:, None]
    return distances


def hsic(a: ArrayLike, b: ArrayLike, normalised: bool = True) -> float:
    """Return the Hilbert-Schmidt independence criterion of two samples, with the energy kernel.

    That is their squared distance covariance or, normalised, their squared distance correlation: free of units, from 0
    for independence to 1. Past 3,000 pairs it is computed on 3,000 of them.
    """
    first, second = (_centred_distances(values, _MOST_PAIRS) for values in aligned(a=a, b=b))
    scale = np.sqrt(np.vdot(first, first)) * np.sqrt(np.vdot(second, second)) if normalised else first.size
    return float(np.vdot(first, second) / scale) if scale else 0.0


def hsic_p_value(a: ArrayLike, b: ArrayLike, permutations: int = 199, seed: int = 0) -> float:
    """Return the p-value of a permutation test of independence, on 600 pairs at most."""
    first, second = (_centred_distances(values, _MOST_PERMUTED) for values in aligned(a=a, b=b))
    generator, observed = np.random.default_rng(seed), np.vdot(first, second)
    orders = (generator.permutation(len(first)) for _ in range(permutations))
    as_large = sum(np.vdot(first, second.take(order, 0).take(order, 1)) >= observed * (1 - 1e-12) for order in orders)
    return float(1 + as_large) / (1 + permutations)


def _mid_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(values))


def influence(columns: Array, sizes: Array, significance: float = 0.05) -> Array:
    """Return how strongly `sizes` varies along each column: 1 for the strongest, 0 where a test finds nothing.

    Neyman's smooth test, on ranks: the first cosines of a column's ranks are regressors, and the statistic is χ².
    """
    target = _mid_ranks(sizes) ** 2  # the large errors matter most
    strengths, orders = np.zeros(columns.shape[1]), np.arange(1, 5)
    if len(target) < 8 or not np.ptp(target):
        return strengths
    target = (target - target.mean()) / target.std()
    for place, column in enumerate(columns.T):
        basis, triangle = np.linalg.qr(np.cos(np.pi * np.outer(_mid_ranks(column), np.arange(5))))
        statistics = np.cumsum(np.where(np.abs(triangle.diagonal()) > 1e-8, target @ basis, 0)[1:] ** 2)
        if chdtrc(orders, statistics).min() < significance:
            strengths[place] = np.max(statistics - orders)
    return np.sqrt(strengths / (strengths.max(initial=0.0) or 1.0))
