"""One Gaussian process conditioned on the runs: all that its predictions need."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import expm1, log1p
from typing import Any, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, evenly_spaced
from uqbands.numerics.compiled import compiled, record_type
from uqbands.numerics.kernels import KERNELS
from uqbands.numerics.lanes import WIDTH, load, padded, padded_size, store
from uqbands.numerics.linear import inverse_root
from uqbands.numerics.warps import MARGIN, scaled_input, warped_input

from .covariance import NO_SPARE, Axes, fill_covariances, fill_slopes
from .expansion import Expansion
from .structure import Structure

_SPARE_LOG = 25.0  # eleven decades past the runs, an exponential stops, so that it stays finite
_SATURATION = 3.0  # ranges of the runs' outputs past them, at which a warped mean levels off
_EXACT = 1e-3  # of that range: a fit whose leave-one-out errors are smaller may go farther, in proportion


@dataclass(frozen=True)
class Warp:
    """From the process's values to the user's outputs: see `unwarped` and `saturated` in `numerics.warps`."""

    centre: float
    scale: float = 1.0
    curvature: float = 0.0
    power: float = 1.0
    low: float = 0.0
    high: float = 0.0
    asinh_scale: float = 0.0
    largest_log: float = 0.0
    floor: float = -np.inf
    ceiling: float = np.inf
    room: float = 0.0

    @classmethod
    def of(cls, asinh_scale: float, centre: float, scale: float, curvature: float, power: float) -> Self:
        ends = (1 - abs(curvature)) / MARGIN - 1, (1 + abs(curvature)) * MARGIN - 1
        low, high = (expm1(power * log1p(end)) / power for end in ends)
        return cls(
            centre, scale, curvature, power, low, high, asinh_scale, largest_log=abs(centre) + scale + _SPARE_LOG
        )

    def saturating(self, lowest: float, highest: float, worst_error: float) -> Self:
        """Level off far past the runs' outputs, since undoing a warp can turn a small error into decades."""
        span = highest - lowest
        distance = _SATURATION * span * max(_EXACT * span / (worst_error + 1e-100), 1)
        return replace(self, floor=lowest - distance, ceiling=highest + distance, room=span / 2)


_WARP = record_type([field.name for field in fields(Warp)])


def warp_records(warps: list[Warp]) -> np.ndarray:
    """Return them as compiled code takes them."""
    return np.array([tuple(vars(warp).values()) for warp in warps], _WARP)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its warped mean is `constant + k(v, support) @ weights`, and its variances are in units of the `amplitude`.

    An exact one rebuilds its n×n factor from the `sizes`, which divide each site's noise. A sparse one keeps it.
    One that has read gradients adds its `expansion` to the mean, and its weights are zero.
    """

    structure: Structure
    axes: Axes
    trend: float
    warp: Warp
    sites: Array  # (d, points): the scaled runs, which a fit's processes share, or the inducing points
    sites_are_warped: bool
    weights: Array
    constant: float
    amplitude: float
    noise: float
    sizes: Array | None
    sparse_whitening: Array | None
    expansion: Expansion | None = None

    @cached_property
    def support(self) -> Array:
        """The sites as the covariance reads them, without padding: (d + 1, points)."""
        axes = self.axes.records.copy()
        axes["asinh_scale"], axes["centre"], axes["scale"] = 0.0, 0.0, 1.0
        axes["curvature"] *= not self.sites_are_warped
        return warped(axes, self.sites)

    def whitening(self) -> Array:
        """Return the lower triangle T such that the runs explain `|Tk|²` of the prior variance."""
        if self.sizes is None:
            return np.asarray(self.sparse_whitening)
        gram = covariances(self.structure, self.trend, self.axes.records, self.support, self.support)
        gram[np.diag_indices(len(gram))] += self.noise / self.sizes
        return inverse_root(gram)

    def covariance(self, x: Array) -> Array:
        """Return that of the noise-free warped values at these points, in units of the amplitude."""
        axes, whitening = self.axes.records, self.whitening()
        points = warped(axes, x.T)
        whitened = whitening @ covariances(self.structure, self.trend, axes, self.support, points)
        found = covariances(self.structure, self.trend, axes, points, points) - whitened.T @ whitened
        if self.sizes is not None:  # the constant is unknown
            unknown = (1 - (ones := whitening.sum(axis=1)) @ whitened) / np.linalg.norm(ones)
            found += np.outer(unknown, unknown)
        return found

    def slopes(self, count: int) -> Array:
        """Return the warped mean's gradient in the warped inputs, at up to `count` support points: (points, d)."""
        places, support, axes = evenly_spaced(len(self.weights), count), padded(self.support), self.axes.records
        points, form = padded(support[:, places]), (KERNELS.index(self.structure.kernel), self.structure.product)
        matrix, spare = np.empty((2, points.shape[1], support.shape[1]))
        scratch, slopes = np.empty((len(axes) + 3, support.shape[1])), np.empty((len(places), len(axes)))
        fill_covariances(*form, axes, points, len(places), support, matrix, spare, scratch)
        fill_slopes(*form, self.trend, axes, points, support, spare, padded(self.weights), slopes)
        return slopes


@compiled
def fill_warped(axes: Any, columns: Indices, x: Array, start: int, count: int, points: Array) -> None:
    """Fill `points` from `count` of those in `x`, (inputs, points), of which a process reads some `columns`."""
    for p in range(0, count, WIDTH):
        projection = 0.0
        for a in range(len(axes)):
            point = warped_input(scaled_input(load(x, (columns[a], start + p)), axes[a]), axes[a])[0]
            store(points, (a, p), point)
            projection += axes[a].direction * point
        store(points, (len(axes), p), projection)


def warped(axes: np.ndarray, x: Array) -> Array:
    """Turn inputs, (d, points), into points."""
    points = np.empty((len(x) + 1, padded_size(count := x.shape[1])))
    fill_warped(axes, np.arange(len(x)), padded(x), 0, count, points)
    return points[:, :count]


def covariances(structure: Structure, trend: float, axes: np.ndarray, a: Array, b: Array) -> Array:
    """The points are not padded."""
    left, right, form = padded(a), padded(b), (KERNELS.index(structure.kernel), structure.product)
    matrix = np.empty((left.shape[1], right.shape[1]))
    scratch = np.empty((len(axes) + 3, max(matrix.shape)))
    fill_covariances(*form, axes, left, a.shape[1], right, matrix, NO_SPARE, scratch)
    matrix = matrix[: a.shape[1], : b.shape[1]]
    return matrix + trend * a[:-1].T @ b[:-1] if trend else np.ascontiguousarray(matrix)
