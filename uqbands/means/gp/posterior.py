"""One Gaussian process conditioned on the runs: all that its predictions need."""

from dataclasses import dataclass, fields, replace
from math import expm1, log1p
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array, evenly_spaced
from uqbands.numerics.compiled import record_type
from uqbands.numerics.kernels import KERNELS
from uqbands.numerics.linear import inverse_root
from uqbands.numerics.warps import MARGIN

from .covariance import Axes, fill_covariances, fill_slopes
from .structure import Structure

_SPARE_LOG = 25.0  # eleven decades past the runs, an exponential stops, so that it stays finite
# How far past the runs a warped mean may go, in ranges of their outputs, for each worst error on runs left out, in
# the same unit. With the band's own margin, no bound is then five ranges away unless the fit is nearly exact.
_ERRORS, _REACHES = np.log([1e-9, 1e-3, 0.2, 1.0]), np.log([3e6, 3.0, 3.0, 0.1])
_ROOM = 1 / 6  # of the reach, to level off in


@dataclass(frozen=True)
class Warp:
    """From the process's values to the user's outputs: see `unwarped` and `restrained` in `numerics.warps`."""

    centre: float
    scale: float = 1.0
    curvature: float = 0.0
    power: float = 1.0
    low: float = 0.0
    high: float = 0.0
    knee: float = 0.0
    largest_log: float = 0.0
    floor: float = -np.inf
    ceiling: float = np.inf
    room: float = 0.0

    @classmethod
    def of(cls, knee: float, centre: float, scale: float, curvature: float, power: float) -> Self:
        ends = (1 - abs(curvature)) / MARGIN - 1, (1 + abs(curvature)) * MARGIN - 1
        low, high = (expm1(power * log1p(end)) / power for end in ends)
        return cls(centre, scale, curvature, power, low, high, knee, largest_log=abs(centre) + scale + _SPARE_LOG)

    def restrained(self, y: Array, worst_error: float) -> Self:
        """Limit how far past the runs' outputs `y` it may reach: a warp can turn a small error into decades.

        The limit recedes as the `worst_error` on runs left out shrinks, so an exact power law is followed all the way.
        """
        low, high = float(y.min()), float(y.max())
        error = np.log(worst_error / (high - low or 1.0) + 1e-300)
        reach = (high - low) * float(np.exp(np.interp(error, _ERRORS, _REACHES)))
        return replace(self, floor=low - reach, ceiling=high + reach, room=_ROOM * reach)


_WARP = record_type([field.name for field in fields(Warp)])


def warp_records(warps: list[Warp]) -> np.ndarray:
    """Return them as compiled code takes them."""
    return np.array([tuple(vars(warp).values()) for warp in warps], _WARP)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its warped mean is `constant + k(v, anchors) @ weights`, and its variances are in units of the `amplitude`.

    An exact one keeps its sites' `sizes`, from which its n×n factor is rebuilt. A sparse one keeps that factor.
    """

    structure: Structure
    axes: Axes
    trend: float
    warp: Warp
    anchors: Array  # (d + 1, anchors)
    weights: Array
    constant: float
    amplitude: float
    noise: float
    sizes: Array | None
    sparse_whitening: Array | None

    def whitening(self) -> Array:
        """Return the lower triangle T such that the runs explain `|Tk|²` of the prior variance."""
        if self.sizes is None:
            return np.asarray(self.sparse_whitening)
        gram = covariances(self.structure, self.trend, self.axes.records(), self.anchors, self.anchors)
        gram.flat[:: len(gram) + 1] += self.noise / self.sizes
        return inverse_root(gram)

    def slopes(self, most: int) -> Array:
        """Return the warped mean's gradient in the warped inputs, at up to `most` of the anchors: (points, d)."""
        points = self.anchors[:, evenly_spaced(len(self.weights), most)].copy()
        covariance = KERNELS.index(self.structure.kernel), self.structure.product, self.trend, self.axes.records()
        matrix, spare = np.empty((2, points.shape[1] * len(self.weights)))
        slopes = np.empty((points.shape[1], len(points) - 1))
        fill_covariances(*covariance, points, self.anchors, matrix, spare)
        fill_slopes(*covariance, points, self.anchors, spare, self.weights, slopes)
        return slopes


def covariances(structure: Structure, trend: float, axes: np.ndarray, a: Array, b: Array) -> Array:
    matrix, spare = np.empty((a.shape[1], b.shape[1])), np.empty(a.shape[1] * b.shape[1])
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    fill_covariances(KERNELS.index(structure.kernel), structure.product, trend, axes, a, b, matrix.reshape(-1), spare)
    return matrix
