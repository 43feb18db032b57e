"""Unit-variance kernels of `q`, the squared distance between points that are already divided by their lengthscales."""

from math import log, sqrt

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from .arrays import Array, Indices
from .compiled import compiled, formula

KERNELS = ("gaussian", "matern52", "matern32", "matern12")
GAUSSIAN, MATERN52, MATERN32, MATERN12 = range(4)

_TIP = 1e-4  # Matérn 1/2 is rounded over this many lengthscales, so that it has a slope at zero
_ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, which lands in the float's last bits
_LOG2_E = 1 / log(2)
# The polynomial of degree 10 through 2ʳ at Chebyshev's nodes on [−½, ½], highest power first. It errs by 3e-16.
_POWER_OF_TWO = (
    7.072585949269223e-09,
    1.0208690299958306e-07,
    1.321544258792169e-06,
    1.5252657260200837e-05,
    0.0001540353044173605,
    0.0013333558230164974,
    0.009618129107606888,
    0.05550410866444772,
    0.24022650695910097,
    0.69314718055995,
    1.0,
)


@formula
def decay(x: float) -> float:
    """Return `exp(−x)` to the last bits, as `2ᵏ 2ʳ` for a whole k. The C library's cannot be vectorised."""
    x = 150.0 if x > 150.0 else x  # products of smaller values would be subnormal, and a hundred times slower
    rounded = _ROUNDER - x * _LOG2_E
    r = (_ROUNDER - rounded) - x * _LOG2_E
    series = _POWER_OF_TWO[0]
    for coefficient in _POWER_OF_TWO[1:]:
        series = series * r + coefficient
    return np.int64(np.float64(series).view(np.int64) + (np.float64(rounded).view(np.int64) << 52)).view(np.float64)


@formula
def kernel(kind: int, q: float) -> tuple[float, float]:
    """Return `k` and its slope `−2 ∂k/∂q`. All four share one exponential, since vectorised code runs every branch.

    With r = √q, k is exp(−r²/2), (1 + √5 r + 5r²/3) exp(−√5 r), (1 + √3 r) exp(−√3 r) or exp(−r).
    """
    is52, is32, is12 = kind == MATERN52, kind == MATERN32, kind == MATERN12
    tip = _TIP if is12 else 0.0
    r = q / 2 if kind == GAUSSIAN else sqrt((5.0 if is52 else 3.0 if is32 else 1.0) * q + tip * tip)
    fall = decay(r - tip)
    value = 1 + r * ((1.0 if is52 or is32 else 0.0) + r * (1 / 3 if is52 else 0.0))
    slope = 1 / r if is12 else (5 / 3 if is52 else 3.0 if is32 else 1.0) + r * (5 / 3 if is52 else 0.0)
    return value * fall, slope * fall


@compiled
def _overwrite_with_matern52(squared_distances: Array) -> None:
    for place in range(len(squared_distances)):
        squared_distances[place] = kernel(MATERN52, abs(squared_distances[place]))[0]  # rounding can cross zero


def matern52(a: Array, b: Array) -> Array:
    """Return the (len(a), len(b)) matrix of the kernel, with `|a − b|² = [a, |a|², 1] · [−2b, 1, |b|²]`."""
    left, right = np.ones((len(a), a.shape[1] + 2)), np.ones((len(b), b.shape[1] + 2))
    left[:, :-2], left[:, -2], right[:, :-2], right[:, -1] = a, np.vecdot(a, a), -2 * b, np.vecdot(b, b)
    matrix = left @ right.T
    _overwrite_with_matern52(matrix.reshape(-1))
    return matrix


def pivoted_cholesky(gram: Array, tolerance: float, rank: int | None = None) -> tuple[Array, Indices]:
    """Return `L` and `order` with `L L' ≈ gram[order][:, order]`, most informative points first. Overwrites `gram`."""
    factor, pivots, found, _ = lapack.dpstrf(gram.T, lower=1, tol=tolerance, overwrite_a=1)
    factor = factor[:, : min(found, rank or found)]
    for column in range(1, factor.shape[1]):  # several times faster than np.tril on a large factor
        factor[:column, column] = 0
    return factor, pivots.astype(np.intp) - 1


def lengthscale_vector(scale: ArrayLike, name: str, dimension: int) -> Array:
    values = np.asarray(scale, float)
    if values.shape not in ((), (1,), (dimension,)) or not (values > 0).all():
        raise ValueError(f"{name} must be one positive lengthscale, or one for each of the {dimension} inputs")
    return np.broadcast_to(values, dimension).copy()
