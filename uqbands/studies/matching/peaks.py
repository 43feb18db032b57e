"""The posterior's highest peaks for each of many measurements, and a normal law around each (Laplace's method).

The peaks of one measurement do not depend on the others. So a real one is treated just as the rehearsed ones are, and a
search that misses a peak costs width, not coverage.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.studies.rare.law import Law

from .likelihood import Likelihood

_STARTS = 4
_MAX_STEPS = 25
_DIFFERENCE = 5e-3  # in u
_SETTLED = 0.05  # a smaller gain in the loss is not worth a step


def slopes_of(function: Callable[[Array], Array], law: Law, u: Array, values: Array) -> Array:
    """Return (points, unknowns, values), by forward differences. A discrete input has none."""
    steps = _DIFFERENCE * np.eye(law.dimension)
    steps[law.stepped] = 0
    shifted = function((u[:, None] + steps).reshape(-1, law.dimension)).reshape(*u.shape, -1)
    return (shifted - values[:, None]) / _DIFFERENCE


@dataclass(frozen=True, eq=False)
class Peaks:
    """Each measurement has at least one. They are listed by measurement, and `owners` says whose each is."""

    owners: Indices
    u: Array
    residuals: Array  # in the likelihood's basis
    scales: Array
    variances: Array
    slopes: Array  # of the mean
    losses: Array

    @cached_property
    def covariances(self) -> Array:
        """Those of u around each peak."""
        return np.linalg.inv(_precisions(self.slopes, self.variances))

    @cached_property
    def depths(self) -> Array:
        """Minus twice the log posterior density of u."""
        return self.losses + (self.u**2).sum(axis=1)

    @cached_property
    def best(self) -> Indices:
        """Each measurement's highest peak."""
        return np.lexsort([self.depths, self.owners])[self._firsts]

    @cached_property
    def _firsts(self) -> Indices:
        return np.unique(self.owners, return_index=True)[1]

    @cached_property
    def handicaps(self) -> Array:
        """How far each lies under the highest."""
        return self.depths - self.depths[self.best][self.owners]

    @property
    def misfits(self) -> Array:
        """Each measurement's χ² at its highest peak, with that of the prior."""
        return (self.depths - np.log(self.variances).sum(axis=1))[self.best]

    def least(self, values: Array) -> Array:
        """Turn (peaks, ...) into each measurement's smallest value."""
        return np.minimum.reduceat(values, self._firsts)


def _precisions(slopes: Array, variances: Array) -> Array:
    return (slopes / variances[:, None]) @ slopes.mT + np.eye(slopes.shape[1])


class Pool:
    """Points from which to climb. A start is one that fits better than its neighbours (Törn and Viitanen, 1992)."""

    def __init__(self, law: Law, u: Array) -> None:
        self.u = law.centred(u)
        self.neighbours = KDTree(self.u).query(self.u, 2 * law.dimension + 5)[1]

    def starts(self, depths: Array) -> Indices:
        is_lowest = depths <= depths[self.neighbours].min(axis=1)
        return np.flatnonzero(is_lowest)[np.unique(depths[is_lowest], return_index=True)[1][:_STARTS]]


class Climber:
    def __init__(self, likelihood: Likelihood, pool: Pool) -> None:
        self.likelihood, self._pool, self._law = likelihood, pool, likelihood.surrogate.law
        self._means, self._scales = likelihood.means(pool.u), likelihood.scales(pool.u)

    def _starts(self, measured: Array) -> tuple[Indices, Indices]:
        """Expand the squares, so that products of matrices give every measurement's loss at every point."""
        variances, centre = self.likelihood.variances(self._scales), self._means.mean(axis=0)
        means, measured = self._means - centre, measured - centre
        constants = (means**2 / variances + np.log(variances)).sum(axis=1) + (self._pool.u**2).sum(axis=1)
        depths = measured**2 @ (1 / variances).T - 2 * measured @ (means / variances).T + constants
        starts = list(map(self._pool.starts, depths))
        return np.repeat(np.arange(len(starts)), list(map(len, starts))), np.concatenate(starts)

    def peaks(self, measured: Array) -> Peaks:
        """Climb by Gauss and Newton's method, within a trust region."""
        likelihood, law = self.likelihood, self._law
        owners, starts = self._starts(measured := measured @ likelihood.basis)
        u, means, scales, targets = self._pool.u[starts], self._means[starts], self._scales[starts], measured[owners]
        slopes, radii = slopes_of(likelihood.means, law, u, means), np.ones(len(u))
        depths = likelihood.losses(targets - means, scales) + (u**2).sum(axis=1)
        rows = np.arange(len(u))
        for _ in range(_MAX_STEPS):
            variances = likelihood.variances(scales[rows])
            descents = np.matvec(slopes[rows], (targets[rows] - means[rows]) / variances) - u[rows]
            descents[:, law.stepped] = 0
            steps = np.linalg.solve(_precisions(slopes[rows], variances), descents[..., None])[..., 0]
            steps *= np.minimum(radii[rows] / (np.linalg.norm(steps, axis=1) + 1e-300), 1)[:, None]
            moves: Mask = np.vecdot(steps, descents) > _SETTLED
            if not moves.any():
                break
            rows, steps = rows[moves], steps[moves]
            tried = u[rows] + steps
            new_means, new_scales = likelihood.means(tried), likelihood.scales(tried)
            new_depths = likelihood.losses(targets[rows] - new_means, new_scales) + (tried**2).sum(axis=1)
            gains = new_depths < depths[rows]
            radii[rows] = np.linalg.norm(steps, axis=1) * np.where(gains, 2, 0.25)
            if len(moved := rows[gains]):
                u[moved], means[moved] = tried[gains], new_means[gains]
                scales[moved], depths[moved] = new_scales[gains], new_depths[gains]
                slopes[moved] = slopes_of(likelihood.means, law, u[moved], means[moved])
        losses = likelihood.losses(targets - means, scales)
        return Peaks(owners, u, targets - means, scales, likelihood.variances(scales), slopes, losses)
