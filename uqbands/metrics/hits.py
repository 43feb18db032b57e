"""Coverage: overall, local, and in the worst neighbourhood."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from uqbands.data.design import group_equal_rows
from uqbands.data.options import check_probability
from uqbands.data.table import as_table
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.scaling import InputScaling

from .scores import aligned


def covered(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Mask:
    y, lower, upper = aligned(y=y, lower=lower, upper=upper)
    return (lower <= y) & (y <= upper)


def coverage(y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """Return the share of `y` inside the band, bounds included."""
    return float(covered(y, lower, upper).mean())


def binomial_upper_bound(hits: float, trials: int, confidence: float) -> float:
    """Return Clopper and Pearson's exact one-sided bound on a probability."""
    return 1.0 if hits >= trials else float(betaincinv(hits + 1, trials - hits, confidence))


def coverage_interval(hits: float, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Return Clopper and Pearson's exact two-sided interval."""
    check_probability("confidence", confidence)
    each = (1 + confidence) / 2
    return 1 - binomial_upper_bound(trials - hits, trials, each), binomial_upper_bound(hits, trials, each)


def local_coverage_from_law(cdf: Callable[[Array], ArrayLike], lower: ArrayLike, upper: ArrayLike) -> Array:
    """Return the coverage at each point, given the continuous distribution function of the output there."""
    lower, upper = aligned(lower=lower, upper=upper)
    return np.asarray(cdf(upper), float) - np.asarray(cdf(lower), float)


def local_coverage_from_replicates(X: ArrayLike, y: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> Array:
    """Return the share of runs covered at each distinct input, in order of first appearance."""
    x, inside = _points_and_hits(X, y, lower, upper)
    groups = group_equal_rows(x)
    return np.bincount(groups, inside) / np.bincount(groups)


def worst_set_coverage(
    X: ArrayLike, y: ArrayLike, lower: ArrayLike, upper: ArrayLike, sets: int = 10, share: float = 0.1, seed: int = 0
) -> float:
    """Return the lowest coverage among the neighbourhoods of `sets` random points (Thurin et al., 2025).

    Each holds the nearest `share` of the points, ten at least, on standardised inputs. Being a minimum, it lies under
    the level even for a perfect band.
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
