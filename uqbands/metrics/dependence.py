"""Whether errors depend on the width."""

import numpy as np
from numpy.typing import ArrayLike

from uqbands.numerics.arrays import Array, evenly_spaced

from .scores import aligned

_MAX_PAIRS = 3000  # the statistic is quadratic; past this many, evenly spaced pairs stand for all
_MAX_PERMUTED = 600


def _centred_distances(values: Array, max_pairs: int) -> Array:
    kept = values[evenly_spaced(len(values), max_pairs)]
    distances = np.abs(kept[:, None] - kept)
    means = distances.mean(axis=0)
    distances -= means
    distances -= (means - means.mean())[:, None]
    return distances


def hsic(a: ArrayLike, b: ArrayLike, normalised: bool = True) -> float:
    """Return the Hilbert-Schmidt independence criterion of two samples, with the energy kernel.

    Past 3,000 pairs it is computed on 3,000 of them.

    Parameters
    ----------
    a, b : array-like of shape (n,)
        Paired values of the two variables.
    normalised : bool
        Whether to make it free of units, from 0 for independence to 1.

    Returns
    -------
    float
        Their squared distance correlation or, if not normalised, their squared distance covariance.
    """
    first, second = (_centred_distances(values, _MAX_PAIRS) for values in aligned(a=a, b=b))
    scale = np.sqrt(np.vdot(first, first)) * np.sqrt(np.vdot(second, second)) if normalised else first.size
    return float(np.vdot(first, second) / scale) if scale else 0.0


def hsic_p_value(a: ArrayLike, b: ArrayLike, permutations: int = 199, seed: int = 0) -> float:
    """Test two samples for independence, by permutations of `hsic` on 600 pairs at most.

    Parameters
    ----------
    a, b : array-like of shape (n,)
        Paired values of the two variables.
    permutations : int
        How many to draw.
    seed : int
        Their seed.

    Returns
    -------
    float
        The p-value, which is at least ``1/(1 + permutations)``.
    """
    first, second = (_centred_distances(values, _MAX_PERMUTED) for values in aligned(a=a, b=b))
    generator, observed = np.random.default_rng(seed), np.vdot(first, second)
    orders = (generator.permutation(len(first)) for _ in range(permutations))
    as_large = sum(np.vdot(first, second.take(order, 0).take(order, 1)) >= observed * (1 - 1e-12) for order in orders)
    return float(1 + as_large) / (1 + permutations)
