"""Measures of merit for bands and quantiles, on plain arrays of shape (n,), or (levels, n) for quantiles."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from uqbands.data.options import check_probability
from uqbands.data.repeats import group_equal_rows
from uqbands.data.table import as_table
from uqbands.numerics.arrays import Array, Mask, evenly_spaced
from uqbands.numerics.scaling import InputScaling
from uqbands.numerics.scoring import miss_penalties

__all__ = [
    "calibration_curve",
    "coverage",
    "coverage_interval",
    "expected_calibration_error",
    "hsic",
    "hsic_p_value",
    "interval_score",
    "local_coverage_from_law",
    "local_coverage_from_replicates",
    "mean_width",
    "pinball_loss",
    "q2",
    "sharpness",
    "worst_set_coverage",
]

ECE_LEVELS = np.arange(1, 100) / 100
_MAX_PAIRS = 3000  # the statistic is quadratic; past this many, evenly spaced pairs stand for all
_MAX_PERMUTED = 600


def aligned(**named: ArrayLike) -> list[Array]:
    """Return the arguments as vectors of one length; a column such as an `ot.Sample` would broadcast to a square."""
    vectors = [np.asarray(values, float) for values in named.values()]
    vectors = [vector[:, 0] if vector.ndim == 2 and vector.shape[1] == 1 else vector for vector in vectors]
    if len({vector.shape for vector in vectors}) > 1 or vectors[0].ndim != 1 or not len(vectors[0]):
        shapes = ", ".join(f"{name} {vector.shape}" for name, vector in zip(named, vectors, strict=True))
        raise ValueError(f"expected one value a point in each argument, and one point at least; got shapes {shapes}")
    for name, vector in zip(named, vectors, strict=True):
        if np.isnan(vector).any():
            raise ValueError(f"{name} has NaN at row {np.isnan(vector).argmax()}")
    return vectors


def interval_score(y: ArrayLike, lower: ArrayLike, upper: ArrayLike, level: float) -> float:
    """Return the mean interval score: the width, plus ``2/(1 − level)`` times the distance from the band.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed outputs.
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.
    level : float
        The coverage that the band aims at.

    Returns
    -------
    float
        The score, in the units of `y`. Lower is better.

    References
    ----------
    Gneiting and Raftery (2007), Strictly proper scoring rules, prediction, and estimation.

    Examples
    --------
    >>> from uqbands.metrics import interval_score
    >>> interval_score([0.5, 2.0], lower=[0, 0], upper=[1, 1], level=0.5)
    3.0
    """
    check_probability("level", level)
    y, lower, upper = aligned(y=y, lower=lower, upper=upper)
    return float(np.mean(upper - lower + miss_penalties(y, lower, upper, level)))


def mean_width(lower: ArrayLike, upper: ArrayLike) -> float:
    """Return the mean width of a band.

    Parameters
    ----------
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.

    Returns
    -------
    float
        The mean of ``upper − lower``.
    """
    lower, upper = aligned(lower=lower, upper=upper)
    return float(np.mean(upper - lower))


def sharpness(lower: ArrayLike, upper: ArrayLike, y: ArrayLike) -> float:
    """Return the mean width of a band, relative to the outputs' range.

    Parameters
    ----------
    lower, upper : array-like of shape (n,)
        The band's bounds at each point.
    y : array-like of shape (m,)
        The outputs that give the range. They may be those of a whole data set.

    Returns
    -------
    float
        The mean width over that range.
    """
    return mean_width(lower, upper) / float(np.ptp(aligned(y=y)[0]))


def q2(y: ArrayLike, prediction: ArrayLike) -> float:
    """Return the predictivity coefficient Q².

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed outputs.
    prediction : array-like of shape (n,)
        Their held-out predictions.

    Returns
    -------
    float
        One minus the mean squared residual over the variance of `y`. It is NaN if `y` is constant.
    """
    y, prediction = aligned(y=y, prediction=prediction)
    return float(1 - np.mean((y - prediction) ** 2) / y.var()) if np.ptp(y) else float("nan")


def _quantile_table(y: ArrayLike, quantiles: ArrayLike, levels: ArrayLike) -> tuple[Array, Array, Array]:
    (values,), table, probabilities = aligned(y=y), np.atleast_2d(quantiles), np.atleast_1d(levels).astype(float)
    if table.shape != (len(probabilities), len(values)):
        raise ValueError(f"quantiles must have the shape {len(probabilities), len(values)}, one row a level")
    return values, table, probabilities


def calibration_curve(y: ArrayLike, quantiles: ArrayLike, levels: ArrayLike = ECE_LEVELS) -> Array:
    """Return the observed level of each predicted quantile.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed outputs.
    quantiles : array-like of shape (k, n)
        The predicted quantiles, with a row for each level.
    levels : array-like of shape (k,)
        Their probabilities. By default, 0.01 to 0.99 in steps of 0.01.

    Returns
    -------
    ndarray of shape (k,)
        The share of `y` at or under each quantile.
    """
    values, table, _ = _quantile_table(y, quantiles, levels)
    return np.mean(values <= table, axis=1)


def expected_calibration_error(y: ArrayLike, quantiles: ArrayLike, levels: ArrayLike = ECE_LEVELS) -> float:
    """Return the expected calibration error of predicted quantiles.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed outputs.
    quantiles : array-like of shape (k, n)
        The predicted quantiles, with a row for each level.
    levels : array-like of shape (k,)
        Their probabilities. By default, 0.01 to 0.99 in steps of 0.01.

    Returns
    -------
    float
        The mean absolute difference between the calibration curve and the levels.
    """
    return float(np.abs(calibration_curve(y, quantiles, levels) - np.asarray(levels)).mean())


def pinball_loss(y: ArrayLike, quantiles: ArrayLike, levels: ArrayLike = ECE_LEVELS) -> float:
    """Return the pinball loss of predicted quantiles.

    Parameters
    ----------
    y : array-like of shape (n,)
        The observed outputs.
    quantiles : array-like of shape (k, n)
        The predicted quantiles, with a row for each level.
    levels : array-like of shape (k,)
        Their probabilities. By default, 0.01 to 0.99 in steps of 0.01.

    Returns
    -------
    float
        Its mean over the points and the levels. Lower is better.
    """
    values, table, probabilities = _quantile_table(y, quantiles, levels)
    return float(np.mean((values - table) * (probabilities[:, None] - (values < table))))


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
