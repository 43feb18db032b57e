"""The weights of a field's squared width: those that make the band narrowest once it holds whole curves."""

import numpy as np
from scipy.optimize import minimize

from uqbands.numerics.arrays import Array

_OVER_NODES, _OVER_RUNS = 12, 3  # norms that stand for the largest error of a curve, and for a high quantile of those
_PULL = 0.05  # toward equal weights, for each run


def fitted_weights(terms: Array, squared_errors: Array, as_variance: bool) -> Array:
    """`terms` is (terms, runs, cells), and the errors are leave-one-out residuals."""
    if not squared_errors.any():
        return np.zeros(len(terms))
    sizes = terms.mean(axis=(1, 2)) + 1e-300
    flat, errors = (terms / sizes[:, None, None]).reshape(len(terms), -1), squared_errors / squared_errors.mean()

    def loss(logs: Array) -> tuple[float, Array]:
        squares = (np.exp(logs) @ flat).reshape(errors.shape) + 1e-12
        widths, powers = np.sqrt(squares), (errors / squares) ** (_OVER_NODES // 2)
        totals = powers.sum(axis=1) + 1e-300
        scores, offsets = totals ** (_OVER_RUNS / _OVER_NODES), logs - logs.mean()
        slopes = (widths / widths.sum() - (scores / scores.sum() / totals)[:, None] * powers) / (2 * squares)
        value = np.log(widths.sum()) + np.log(scores.sum()) / _OVER_RUNS + _PULL * offsets @ offsets / len(errors)
        return value, np.exp(logs) * (flat @ slopes.ravel()) + 2 * _PULL * offsets / len(errors)

    bounds, options = [(-12, 12)] * len(terms), {"maxiter": 20, "ftol": 1e-5}
    weights = np.exp(minimize(loss, np.zeros(len(terms)), jac=True, bounds=bounds, options=options).x)
    if as_variance:  # known variances will be added to it
        return weights / weights.sum() / sizes * squared_errors.mean()
    # Scaled so that the typical run scores 1, which lets folds be compared.
    largest = (errors / ((weights @ flat).reshape(errors.shape) + 1e-12)).max(axis=1)
    return weights / sizes * squared_errors.mean() * (np.quantile(largest, 0.7) or largest.max())
