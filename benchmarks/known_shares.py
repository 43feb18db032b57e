"""Functions whose shares of the variance are known, by formula or by quadrature.

Each gives `closed(inputs)`: the variance of the output's mean given some inputs, at each node. All the rest follows.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
import openturns as ot

from .problems import cube


class Known(NamedTuple):
    law: ot.Distribution
    function: Callable
    closed: Callable
    times: np.ndarray | None = None


def by_quadrature(function, count, points, times=None):
    nodes, weights = np.polynomial.legendre.leggauss(points)
    grid = np.stack(np.meshgrid(*[(nodes + 1) / 2] * count, indexing="ij"), axis=-1)

    @cache
    def values():
        return function(grid.reshape(-1, count)).reshape(*grid.shape[:-1], -1)

    def averaged(table, axes):
        for axis in sorted(axes, reverse=True):
            table = np.tensordot(table, weights / 2, (axis, 0))
        return table

    def closed(inputs):
        means = averaged(values(), set(range(count)) - set(inputs))
        return averaged((means - averaged(values(), range(count))) ** 2, range(len(inputs)))

    return Known(cube(count), function, closed, times)


def ishigami(u):
    x = np.pi * (2 * u - 1)
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def g_function(*importances):
    a = np.array(importances)
    return Known(
        cube(len(a)),
        lambda x: np.prod((np.abs(4 * x - 2) + a) / (1 + a), axis=1),
        lambda inputs: np.array([np.prod(1 + 1 / (3 * (1 + a[list(inputs)]) ** 2)) - 1]),
    )


def linear_gaussian(count):
    slopes, stds = np.cos(np.arange(count)) * (np.arange(count) != 2), 1 + np.arange(count) % 3
    covariance = 0.7 ** np.abs(np.subtract.outer(*[np.arange(count)] * 2)) * np.outer(stds, stds)

    def closed(inputs):
        shared = (covariance @ slopes)[own := list(inputs)]
        return np.array([shared @ np.linalg.solve(covariance[np.ix_(own, own)], shared)])

    return Known(ot.Normal([0] * count, ot.CovarianceMatrix(covariance)), lambda x: x @ slopes, closed)


TIMES = np.linspace(0.05, 1, 20)


def ringing(u):
    return (1 + u[:, [2]]) * np.exp(-(1 + 2 * u[:, [1]]) * TIMES) * np.cos((8 + 10 * u[:, [0]]) * TIMES) + u[
        :, [3]
    ] * TIMES / 3


def turbine(u):
    """Power that is cut at its rating, so it has an oblique kink."""
    return np.minimum((0.5 + u[:, 0]) ** 3 * (0.8 + 0.4 * u[:, 1]) * np.cos(u[:, 2]) ** 2, 1 + 0.5 * u[:, 3])


def plume(u):
    spread = (0.05 + 0.2 * u[:, [1]]) * TIMES
    return (
        (1 + 2 * u[:, [0]]) * np.exp(-((0.3 + 0.4 * u[:, [2]] - TIMES) ** 2) / spread - u[:, [3]] * TIMES) / spread**0.5
    )


KNOWN = {
    "linear Gaussian": linear_gaussian(10),
    "Ishigami": by_quadrature(ishigami, 3, 40),
    "g-function": g_function(0, 1, 4.5, 9, 99, 99),
    "ringing curve": by_quadrature(ringing, 4, 16, TIMES),
    "g-function of 10*": g_function(0, 0.5, 2, 3, 5, 9, 20, 50, 99, 99),
    "turbine*": by_quadrature(turbine, 4, 40),
    "plume curve*": by_quadrature(plume, 4, 16, TIMES),
}


def true_shares(known, groups):
    """Return each kind's (shares, nodes + 1). The last column is for the whole curve, by the trapezoidal rule."""
    count = len(groups)

    @cache
    def closed(chosen):
        values = known.closed(tuple(sorted(place for group in chosen for place in groups[group])))
        return np.append(values, values if known.times is None else np.trapezoid(values, known.times))

    def others(group):
        return tuple(other for other in range(count) if other != group)

    def effect(group):
        subsets = (subset for size in range(count) for subset in combinations(others(group), size))
        return (
            sum((closed(tuple(sorted((*own, group)))) - closed(own)) / comb(count - 1, len(own)) for own in subsets)
            / count
        )

    whole = closed(tuple(range(count)))
    parts = {
        "first order": [closed((group,)) for group in range(count)],
        "total": [whole - closed(others(group)) for group in range(count)],
        "second order": [closed(pair) - closed(pair[:1]) - closed(pair[1:]) for pair in combinations(range(count), 2)],
        "effect": list(map(effect, range(count))),
    }
    return {kind: np.array(values) / whole for kind, values in parts.items()}
