"""The posterior's highest peaks for each of many measurements, and a normal law around each (Laplace's method).

The peaks of one measurement do not depend on the others. So a real one is treated just as the rehearsed ones are, and a
search that misses a peak costs width, not coverage.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.studies.rare.law import Law

from .likelihood import Likelihood

_DRAWS, _MIN_EFFECTIVE_POINTS = 96, 50
_MAX_STEPS = 25
_PLAIN_FIT = 4.0  # a χ² of two errors in all: any smaller is as good
_FAR_BETTER = 4.0  # a gain in the loss
_DIFFERENCE = 5e-3  # in u


class Search(NamedTuple):
    starts: int
    least_gain: float  # in the loss, that is worth another step


QUICK, THOROUGH = Search(6, 0.1), Search(24, 1e-3)


def slopes_of(function: Callable[[Array], Array], law: Law, u: Array, values: Array) -> Array:
    """Return (points, unknowns, values), by forward differences. A discrete input has none."""
    steps = _DIFFERENCE * np.eye(law.dimension)
    steps[law.stepped] = 0
    shifted = function((u[:, None] + steps).reshape(-1, law.dimension)).reshape(*u.shape, -1)
    return (shifted - values[:, None]) / _DIFFERENCE


class Draws(NamedTuple):
    """A small sample for each posterior that is broad enough for the pool to show its shape: (those, draws, ...)."""

    owners: Indices
    u: Array
    residuals: Array
    scales: Array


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
    draws: Draws

    def __getitem__(self, kept: Mask) -> Peaks:
        return Peaks(*(getattr(self, field.name)[kept] for field in fields(self)[:-1]), self.draws)  # type: ignore[call-arg]

    @cached_property
    def covariances(self) -> Array:
        """Those of u around each peak."""
        return np.linalg.inv(precisions(self.slopes, self.variances))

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
        """Each measurement's χ² at its highest peak, softened by the errors' heavy tails."""
        return np.maximum((self.losses - np.log(self.variances).sum(axis=1))[self.best], _PLAIN_FIT)

    def least(self, values: Array) -> Array:
        """Turn (peaks, ...) into each measurement's smallest value."""
        return np.minimum.reduceat(values, self._firsts)


def precisions(slopes: Array, variances: Array) -> Array:
    return (slopes / variances[:, None]) @ slopes.mT + np.eye(slopes.shape[1])


class Pool:
    """Points from which to climb. A start is one that fits better than its neighbours (Törn and Viitanen, 1992)."""

    def __init__(self, law: Law, from_prior: Array, others: Array | None) -> None:
        self.prior_count = len(from_prior)
        self.u = law.centred(from_prior if others is None else np.vstack([from_prior, others]))
        self.neighbours = KDTree(self.u).query(self.u, 2 * law.dimension + 5)[1]

    def starts(self, depths: Array, most: int) -> Indices:
        """Return them from the best."""
        is_lowest = depths <= depths[self.neighbours].min(axis=1)
        return np.flatnonzero(is_lowest)[np.unique(depths[is_lowest], return_index=True)[1][:most]]


class Climber:
    def __init__(self, likelihood: Likelihood, pool: Pool) -> None:
        self.likelihood, self._pool, self._law = likelihood, pool, likelihood.surrogate.law
        self._outputs, self._scales = likelihood.surrogate.means(pool.u), likelihood.scales(pool.u)
        self._means = self._outputs @ likelihood.basis

    def under(self, likelihood: Likelihood) -> Self:
        """Switch to a likelihood with the same μ and s, which need not be evaluated at the pool again."""
        climber = copy(self)
        climber.likelihood, climber._means = likelihood, self._outputs @ likelihood.basis
        return climber

    def peaks(self, measured: Array, search: Search = QUICK) -> Peaks:
        """Climb from each measurement's best start, drop the starts on that peak's slopes, and repeat."""
        at_pool = self._pool_losses(measured := measured @ self.likelihood.basis)
        each = [self._pool.starts(depths, search.starts) for depths in at_pool + (self._pool.u**2).sum(axis=1)]
        owners, starts, found = np.repeat(np.arange(len(each)), list(map(len, each))), np.concatenate(each), []
        while len(owners):
            climbing, firsts, places = np.unique(owners, return_index=True, return_inverse=True)
            u, means, scales, slopes = self._climbed(starts[firsts], measured[climbing], search.least_gain)
            found.append((climbing, u, measured[climbing] - means, scales, slopes))
            owners, starts, places = (np.delete(values, firsts) for values in (owners, starts, places))
            if len(owners):
                is_apart = self._are_apart(starts, u[places], scales[places], measured[owners])
                owners, starts = owners[is_apart], starts[is_apart]
        owners, *rest = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(owners, kind="stable")
        u, residuals, scales, slopes = (values[order] for values in rest)
        variances, losses = self.likelihood.variances(scales), self.likelihood.losses(residuals, scales)
        np.minimum.at(least := np.full(len(measured), np.inf), owners[order], losses)
        return Peaks(
            owners[order], u, residuals, scales, variances, slopes, losses, self._draws(measured, at_pool, least)
        )

    def _pool_losses(self, measured: Array) -> Array:
        """Return (measurements, points), for normal errors. Expanded, the squares are products of matrices."""
        variances, centre = self.likelihood.variances(self._scales), self._means.mean(axis=0)
        means, measured = self._means - centre, measured - centre
        constants = (means**2 / variances + np.log(variances)).sum(axis=1)
        return measured**2 @ (1 / variances).T - 2 * measured @ (means / variances).T + constants

    def _draws(self, measured: Array, at_pool: Array, least: Array) -> Draws:
        """Resample the prior's points, if many of them fit and no peak fits far better."""
        weights = softmax(-at_pool[:, : self._pool.prior_count] / 2, axis=1)
        owners = np.flatnonzero((weights**2).sum(axis=1) < 1 / _MIN_EFFECTIVE_POINTS)
        marks, order = (np.arange(_DRAWS) + 0.5) / _DRAWS, np.argsort(self._pool.u[: self._pool.prior_count, 0])
        places = np.array([row.searchsorted(marks) for row in weights[np.ix_(owners, order)].cumsum(axis=1)], np.intp)
        places = order[places.reshape(-1, _DRAWS)]
        draws = Draws(owners, self._pool.u[places], measured[owners, None] - self._means[places], self._scales[places])
        is_whole = self.likelihood.losses(draws.residuals, draws.scales).min(axis=1) < least[owners] + _FAR_BETTER
        return Draws._make(values[is_whole] for values in draws)

    def _depths(self, u: Array, residuals: Array, scales: Array) -> Array:
        return self.likelihood.losses(residuals, scales) + (u**2).sum(axis=-1)

    def _are_apart(self, starts: Indices, peaks: Array, scales: Array, measured: Array) -> Mask:
        """Tell whether a valley, or a discrete input's step, lies between each start and a peak (Ursem, 1999)."""
        u = self._pool.u[starts]
        path = u + np.array([0, 0.25, 0.5, 0.75])[:, None, None] * (peaks - u)
        means = self.likelihood.means(np.vstack(path[1:])).reshape(3, len(u), -1)
        depths = self._depths(path, measured - np.vstack([self._means[starts][None], means]), scales)
        return (np.diff(depths, axis=0) > 0).any(axis=0) | (peaks != u)[:, self._law.stepped].any(axis=1)

    def _climbed(self, starts: Indices, measured: Array, least_gain: float) -> tuple[Array, Array, Array, Array]:
        """Return u, μ, s and the slopes of μ, after Gauss and Newton's method within a trust region."""
        likelihood, law = self.likelihood, self._law
        u, means, scales = self._pool.u[starts], self._means[starts], self._scales[starts]
        slopes, depths = slopes_of(likelihood.means, law, u, means), self._depths(u, measured - means, scales)
        rows, radii = np.arange(len(u)), np.ones(len(u))
        for _ in range(_MAX_STEPS):
            variances = likelihood.variances(scales[rows])
            descents = np.matvec(slopes[rows], (measured[rows] - means[rows]) / variances) - u[rows]
            descents[:, law.stepped] = 0
            steps = np.linalg.solve(precisions(slopes[rows], variances), descents[..., None])[..., 0]
            steps *= np.minimum(radii[rows] / (np.linalg.norm(steps, axis=1) + 1e-300), 1)[:, None]
            if not (moves := np.vecdot(steps, descents) > least_gain).any():
                break
            rows, steps = rows[moves], steps[moves]
            tried = u[rows] + steps
            new_means, new_scales = likelihood.means(tried), likelihood.scales(tried)
            new_depths = self._depths(tried, measured[rows] - new_means, new_scales)
            gains = new_depths < depths[rows]
            radii[rows] = np.linalg.norm(steps, axis=1) * np.where(gains, 2, 0.25)
            if len(moved := rows[gains]):
                u[moved], means[moved] = tried[gains], new_means[gains]
                scales[moved], depths[moved] = new_scales[gains], new_depths[gains]
                slopes[moved] = slopes_of(likelihood.means, law, u[moved], means[moved])
        return u, means, scales, slopes
