"""Coverage: overall, local, and in the worst neighbourhood."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from uqbands.data.options import check_probability
from uqbands.data.repeats import group_equal_rows
from uqbands.data.table import as_table
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.scaling import InputScaling

from .scores import aligned


def covered(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Mask:
    y, lower, upper = aligned(y=y, lower=lower, upper=upper)
    return (lower <= y) & (y <= upper)


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """Return the empirical coverage of a band.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed outputs.
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.

    Returns
    -------
    float
        The share of `y` inside the band, bounds included.

    Examples
    --------
    >>> from uqbands.metrics import coverage
    >>> coverage([1, 2, 3, 9], lower=[0] * 4, upper=[3] * 4)
    0.75
    """
    return float(covered(y, lower, upper).mean())


def binomial_upper_bound(hits: float, trials: int, confidence: float) -> float:
    """Return Clopper and Pearson's exact one-sided bound on a probability."""
    return 1.0 if hits >= trials else float(betaincinv(hits + 1, trials - hits, confidence))


def coverage_interval(hits: float, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Return Clopper and Pearson's exact two-sided confidence interval for a binomial proportion.

    Parameters
    ----------
    hits : int
        How many points were covered.
    trials : int
        How many were tested.
    confidence : float
        The interval's level.

    Returns
    -------
    tuple of two floats
        Its lower and upper ends.

    Examples
    --------
    >>> from uqbands.metrics import coverage_interval
    >>> [round(end, 3) for end in coverage_interval(90, 100)]
    [0.824, 0.951]
    """
    check_probability("confidence", confidence)
    each = (1 + confidence) / 2
    return 1 - binomial_upper_bound(trials - hits, trials, each), binomial_upper_bound(hits, trials, each)


def local_coverage_from_law(cdf: Callable[[Array], ArrayLike], lower: ArrayLike, upper: ArrayLike) -> Array:
    """Return the conditional coverage at each point, where the output's law is known.

    Parameters
    ----------
    cdf : callable
        The continuous distribution function of the output at each point. It maps n values to n probabilities.
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.

    Returns
    -------
    ndarray of shape (n,)
        The probability that the output lies in the band, at each point.
    """
    lower, upper = aligned(lower=lower, upper=upper)
    return np.asarray(cdf(upper), float) - np.asarray(cdf(lower), float)


def local_coverage_from_replicates(X: ArrayLike, y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Array:
    """Estimate the conditional coverage from runs that repeat their inputs.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame of shape (n, d)
        The inputs.
    y : array-like of shape (n,)
        The observed outputs.
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.

    Returns
    -------
    ndarray of shape (distinct inputs,)
        The share of runs covered at each distinct input, in order of first appearance.
    """
    x, inside = _points_and_hits(X, y, lower, upper)
    groups = group_equal_rows(x)
    return np.bincount(groups, inside) / np.bincount(groups)


def worst_set_coverage(
    X: ArrayLike, y: ArrayLike, lower: ArrayLike, upper: ArrayLike, sets: int = 10, share: float = 0.1, seed: int = 0
) -> float:
    """Return the lowest coverage among the neighbourhoods of random points (Thurin et al., 2025).

    Being a minimum, it lies under the level even for a perfect band.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame of shape (n, d)
        The inputs.
    y : array-like of shape (n,)
        The observed outputs.
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.
    sets : int
        The number of neighbourhoods.
    share : float
        The share of the points in each, ten at least. They are the nearest to its centre, on standardised inputs.
    seed : int
        The seed that picks the centres.

    Returns
    -------
    float
        The lowest of their coverages.
    """
    return float(set_coverages(*_points_and_hits(X, y, lower, upper), sets, share, seed).min())


def set_coverages(x: Array, inside: Mask, sets: int = 10, share: float = 0.1, seed: int = 0) -> Array:
    z, size = InputScaling.standard(x)(x), min(max(round(share * len(x)), 10), len(x))
    centres = z[np.random.default_rng(seed).permutation(len(z))[:sets]]
    return np.array([inside[np.argpartition(((z - at) ** 2).sum(axis=1), size - 1)[:size]].mean() for at in centres])


def _points_and_hits(X: ArrayLike, y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Mask]:
    x, inside = as_table(X, "X").finite().values, covered(y, lower, upper)
    if len(x) != len(inside):
        raise ValueError(f"X has {len(x)} rows but y has {len(inside)}")
    return x, inside
