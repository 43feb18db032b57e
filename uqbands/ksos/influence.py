"""Which coordinates the size of the residuals depends on."""

import numpy as np
from scipy.special import chdtrc

from uqbands.numerics.arrays import Array, centred_ranks

_ORDERS = np.arange(1, 5)  # up to two waves across a column's range
_MIN_RUNS = 8


def _statistics(columns: Array, sizes: Array) -> Array:
    """Neyman's smooth test, on ranks: the first cosines of a column's ranks are regressors.

    Return (columns, orders). Where `sizes` does not depend on a column, each follows the χ² law of its order.
    """
    ranks = np.array([centred_ranks(values) for values in (sizes, *columns.T)]) / len(sizes)
    target, shares = ranks[0] ** 2, ranks[1:]  # the large residuals matter most
    if len(target) < _MIN_RUNS or not np.ptp(target):
        return np.zeros((columns.shape[1], len(_ORDERS)))
    bases, triangles = np.linalg.qr(np.cos(np.pi * shares[:, :, None] * np.append(0, _ORDERS)))
    independent = np.abs(triangles.diagonal(axis1=1, axis2=2)) > 1e-8  # a column of few levels has few cosines
    return np.cumsum((independent * ((target - target.mean()) / target.std() @ bases))[:, 1:] ** 2, axis=1)


def dependence(columns: Array, sizes: Array) -> Array:
    """Return each column's best χ², less Akaike's penalty for each cosine after the first."""
    return (_statistics(columns, sizes) - 2 * (_ORDERS - 1)).max(axis=1)


def influence(columns: Array, sizes: Array, significance: float = 0.05) -> Array:
    """Return how strongly `sizes` varies along each column: 1 for the strongest, 0 where the test finds nothing."""
    statistics = _statistics(columns, sizes)
    strengths = np.where(chdtrc(_ORDERS, statistics).min(axis=1) < significance, (statistics - _ORDERS).max(axis=1), 0)
    return np.sqrt(strengths / (strengths.max() or 1.0))
