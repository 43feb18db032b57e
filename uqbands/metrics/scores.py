"""How good a band or a set of quantiles is. All take arrays of shape (n,), or (levels, n) for quantiles."""

import numpy as np
from numpy.typing import ArrayLike

from uqbands.data.options import check_probability
from uqbands.numerics.arrays import Array
from uqbands.numerics.scoring import miss_penalties

ECE_LEVELS = np.arange(1, 100) / 100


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
