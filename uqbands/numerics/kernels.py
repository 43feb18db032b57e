"""Unit-variance kernels of the distance between points that are already divided by their lengthscales."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from .arrays import Array, Indices, cached_rows


class Kernel(NamedTuple):
    """A kernel as a function of `q = rate·r²`. Both functions overwrite `q`: they are the hottest loops."""

    rate: float
    value: Callable[[Array], Array]
    value_and_slope: Callable[[Array], tuple[Array, Array]]  # k and −2 ∂k/∂q

    def __call__(self, a: Array, b: Array) -> Array:
        """Return the (len(a), len(b)) matrix of the kernel."""
        anchors, matrix, step = self.anchors(b), np.empty((len(a), len(b))), cached_rows(len(b)) // 4
        for start in range(0, len(a), step):
            matrix[start : start + step] = self.value(self.distances(a[start : start + step], anchors))
        return matrix

    def anchors(self, b: Array) -> Array:
        """Prepare the points `b`, or a stack of such sets, so that `distances` to them is one matrix product."""
        lifted = np.empty((*b.shape[:-2], b.shape[-1] + 2, b.shape[-2]))
        lifted[..., :-2, :], lifted[..., -2, :], lifted[..., -1, :] = -2 * b.mT, 1.0, np.vecdot(b, b)
        return self.rate * lifted

    @staticmethod
    def distances(a: Array, anchors: Array) -> Array:
        """Return `q` between each row of `a` and each anchor. Rounding can leave a zero on the wrong side."""
        lifted = np.empty((*a.shape[:-1], a.shape[-1] + 2))
        lifted[..., :-2], lifted[..., -2], lifted[..., -1] = a, np.vecdot(a, a), 1.0
        return lifted @ anchors


def _root(q: Array) -> Array:
    return np.sqrt(np.abs(q, out=q))


def _decay(r: Array) -> Array:
    negative = -r
    return np.exp(negative, out=negative)


def _gaussian(q: Array) -> Array:
    """exp(−r²/2)"""
    return np.exp(q, out=q)


def _gaussian_with_slope(q: Array) -> tuple[Array, Array]:
    value = _gaussian(q)
    return value, -2 * value


def _matern52(q: Array) -> Array:
    """(1 + √5 r + 5r²/3) exp(−√5 r)"""
    r = _root(q)
    q *= 1 / 3
    q += r
    q += 1
    q *= np.exp(np.negative(r, out=r), out=r)
    return q


def _matern52_with_slope(q: Array) -> tuple[Array, Array]:
    r = _root(q)
    decay = _decay(r)
    r += 1
    r *= decay
    q *= decay
    q *= 1 / 3
    q += r
    r *= 1 / 3
    return q, r


def _matern32_with_slope(q: Array) -> tuple[Array, Array]:
    """(1 + √3 r) exp(−√3 r)"""
    r = _root(q)
    decay = _decay(r)
    r += 1
    r *= decay
    return r, decay


def _matern12(q: Array) -> Array:
    """exp(−r), with a tip rounded over 1e-4 lengthscales so that it has a slope and hides rounding in `q`."""
    r = _root(np.add(q, 1e-8, out=q))
    return np.exp(np.subtract(1e-4, r, out=r), out=r)


def _matern12_with_slope(q: Array) -> tuple[Array, Array]:
    r = _root(q + 1e-8)
    value = _matern12(q)
    return value, np.divide(value, r, out=r)


def _matern32(q: Array) -> Array:
    return _matern32_with_slope(q)[0]


gaussian = Kernel(-0.5, _gaussian, _gaussian_with_slope)
matern52 = Kernel(5.0, _matern52, _matern52_with_slope)
matern32 = Kernel(3.0, _matern32, _matern32_with_slope)
matern12 = Kernel(1.0, _matern12, _matern12_with_slope)

KERNELS = {"gaussian": gaussian, "matern52": matern52, "matern32": matern32, "matern12": matern12}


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
