"""How a function changes with each input: central differences on that input's scale, and pick-freeze differences."""

from collections.abc import Callable

import numpy as np

from .arrays import Array

_GRADIENT_STEPS = 4e-3 / 4.0 ** np.arange(7)  # shares of each input's range
_HESSIAN_STEP = 2e-3


def gradient(function: Callable[[Array], Array], point: Array, ranges: Array) -> Array:
    """Extrapolate pairs of steps to zero, and keep the step at which that is steadiest.

    Long steps straddle kinks and short ones amplify rounding, which an interpolating process has plenty of.
    """
    steps = (point + _GRADIENT_STEPS[:, None] * ranges) - point  # exactly representable
    moves = (steps[:, :, None] * np.eye(len(point))).reshape(-1, len(point))
    ahead, behind = function(np.vstack([point + moves, point - moves])).reshape(2, *steps.shape)
    slopes = np.divide(ahead - behind, 2 * steps, out=np.zeros(steps.shape), where=steps > 0)
    extrapolated = (16 * slopes[1:] - slopes[:-1]) / 15
    rounding = 1e-15 * np.abs(ahead).max() / np.where(steps[2:] > 0, steps[2:], 1e-100)
    steadiest = np.argmin(np.abs(np.diff(extrapolated, axis=0)) + rounding, axis=0)
    return extrapolated[steadiest, np.arange(len(point))]


def hessian(function: Callable[[Array], Array], point: Array, ranges: Array) -> Array:
    steps = _HESSIAN_STEP * np.where(ranges > 0, ranges, 1.0)
    rows, columns = np.triu_indices(len(point))
    first, second = np.diag(steps)[rows], np.diag(steps)[columns]
    corners = np.vstack([first + second, first - second, second - first, -first - second])
    values = np.array([1, -1, -1, 1]) @ function(point + corners).reshape(4, -1)
    matrix = np.empty((len(point), len(point)))
    matrix[rows, columns] = matrix[columns, rows] = values / (4 * steps[rows] * steps[columns])
    return matrix


def pick_freeze(function: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """Return `function` at the points `a`, then at `a` with each input in turn from `b`: (1 + inputs, points)."""
    return np.array([function(np.where(np.arange(a.shape[1]) == column, b, a)) for column in range(-1, a.shape[1])])
