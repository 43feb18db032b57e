"""The probability of a rare set `{u: height(u) ≥ 0}` in standard normal space, and a weighted sample of it.

Subset simulation (Au and Beck, 2001) finds the set, branches and all. A mixture of normal laws is fitted to what it
found, and importance sampling from that mixture, on scrambled Sobol' points, gives an error of well under a percent.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, ndtri, softmax, stdtrit

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

Height = Callable[[Array], Array]

RAREST = 1e-10  # the search stops at the highest set of about this probability
_STEPS = 10  # of each chain: a tenth of each level starts the next
_COMPONENTS, _REFITS, _REFIT_POINTS = 16, 2, 3000
_DEFENSIVE = 0.1  # the share of a wide, centred component, which also reaches branches that the chains lost
_REPLICATES = 16
_NORMALS, _NORMAL_STEP = 200, 0.05
_SLIGHT_DIRECTION = 0.015  # of the normals' energy. A slighter direction is kept only if it stands above the noise


def climbed(
    height: Height, dimension: int, generator: np.random.Generator, rarest: float, goal: float
) -> tuple[float, Array]:
    """Return the `goal`, or the highest level that is likelier than `rarest`, and points at or above it."""
    chains = min(200 + 30 * dimension, 500)  # more inputs allow more branches, and a lost one is never found again
    u, probability, stride = generator.normal(size=(chains * _STEPS, dimension)), 1.0, 0.6
    heights = height(u)
    while True:
        level = float(np.sort(heights)[-chains])
        if level == heights.min() < heights.max():  # a plateau: go on from whatever is above it
            level = float(heights[heights > level].min())
        probability *= np.mean(heights >= level)
        if level >= goal or probability <= rarest or level == heights.min() or stride < 1e-3:
            return min(level, goal), u[heights >= min(level, goal)]
        starts = np.resize(np.flatnonzero(heights >= level), chains)
        points, values, chain = u[starts], heights[starts], []
        for _ in range(_STEPS):  # this move leaves the normal law as it is, in any dimension
            moved = np.sqrt(1 - stride**2) * points + stride * generator.normal(size=points.shape)
            accepted = (reached := height(moved)) >= level
            points, values = np.where(accepted[:, None], moved, points), np.where(accepted, reached, values)
            stride = min(stride * np.exp(accepted.mean() - 0.4), 0.95)
            chain.append((points, values))
        u, heights = (np.concatenate(own) for own in zip(*chain, strict=True))


def informed_projection(height: Height, points: Array) -> Array:
    """Return the projection on the directions along which the set's edge is crossed (Uribe et al., 2021).

    In any other direction the set's mean is zero, and a sample's is noise, which in many inputs ruins the weights.
    """
    u, dimension = points[evenly_spaced(len(points), _NORMALS)], points.shape[1]
    moved = u[:, None] + _NORMAL_STEP * np.eye(dimension + 1, dimension)
    heights = height(moved.reshape(-1, dimension)).reshape(len(u), -1)
    slopes = heights[:, :-1] - heights[:, -1:]
    if not (sizes := np.abs(slopes).max(axis=1)).all():  # a plateau shows no direction
        return np.eye(dimension)
    normals = slopes / sizes[:, None]
    energies, directions = np.linalg.eigh(normals.T @ (normals / np.vecdot(normals, normals)[:, None]) / len(u))
    kept = directions[:, energies > min(_SLIGHT_DIRECTION, 10 * np.median(energies) + 1e-6)]
    return kept @ kept.T


@dataclass(frozen=True, eq=False)
class Mixture:
    """Round normal laws, none narrower than the standard one, so that no weight can be huge."""

    centres: Array
    spreads: Array
    shares: Array

    @classmethod
    def around(cls, points: Array, projection: Array, generator: np.random.Generator) -> Self:
        """Start from points that are spread out, as k-means++ does."""
        chosen, distances, projected = list[Array](), np.ones(len(points)), points @ projection
        while len(chosen) < _COMPONENTS and distances.any():
            chosen.append(projected[generator.choice(len(points), p=distances / distances.sum())])
            squares = ((projected - chosen[-1]) ** 2).sum(axis=1)
            distances = np.minimum(distances, squares) if len(chosen) > 1 else squares
        centres = np.array([*chosen, 0 * points[0]])
        return cls(centres, np.ones(len(centres)), np.full(len(centres), 1 / len(centres))).fitted(
            points, np.ones(len(points)), projection
        )

    def _log_terms(self, u: Array) -> Array:
        squares = np.vecdot(u, u)[:, None] - 2 * u @ self.centres.T + np.vecdot(self.centres, self.centres)
        return np.log(self.shares) - u.shape[1] * np.log(self.spreads) - squares / (2 * self.spreads**2)

    def fitted(self, u: Array, weights: Array, projection: Array) -> Self:
        """Take a few steps of expectation-maximisation. The last component stays the defensive one."""
        mixture, weights = self, weights / weights.sum()
        for _ in range(3):
            parts = softmax(mixture._log_terms(u)[:, :-1], axis=1) * weights[:, None] + 1e-100
            masses = parts.sum(axis=0)
            centres = parts.T @ u / masses[:, None] @ projection
            variances = (np.vecdot(u, u) @ parts / masses - np.vecdot(centres, centres)) / u.shape[1]
            spreads = np.sqrt(np.append(variances, weights @ np.vecdot(u, u) / u.shape[1]).clip(1))
            shares = 0.8 * masses + 0.2 / len(masses)  # a slight branch still needs points of its own
            mixture = type(self)(
                np.vstack([centres, 0 * u[0]]), spreads, np.append((1 - _DEFENSIVE) * shares, _DEFENSIVE)
            )
        return mixture

    def at(self, uniform: Array) -> tuple[Array, Array]:
        """Turn uniform points, with one more column, into points of the mixture and their importance weights."""
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], uniform[:, 0])
        u = self.centres[chosen] + self.spreads[chosen, None] * ndtri(uniform[:, 1:].clip(1e-12, 1 - 1e-12))
        return u, np.exp(-np.vecdot(u, u) / 2 - logsumexp(self._log_terms(u), axis=1))


class Pool(NamedTuple):
    """Points of a set, whose weights add up to its probability. They come from independent replicates."""

    u: Array
    weights: Array
    replicates: Indices

    def error(self, among: Mask | bool, confidence: float) -> float:
        """Return the half-width of an interval for the probability of some of the points."""
        each = _REPLICATES * np.bincount(self.replicates, self.weights * among, _REPLICATES)
        return float(stdtrit(_REPLICATES - 1, (1 + confidence) / 2) * each.std(ddof=1) / np.sqrt(_REPLICATES))


@dataclass(frozen=True, eq=False)
class RareSet:
    level: float  # the goal, or lower
    mixture: Mixture

    @classmethod
    def of(
        cls, height: Height, dimension: int, generator: np.random.Generator, rarest: float = RAREST, goal: float = 0.0
    ) -> Self:
        level, points = climbed(height, dimension, generator, rarest, goal)
        projection = informed_projection(height, points)
        mixture = Mixture.around(points, projection, generator)
        for _ in range(_REFITS):
            u, weights = mixture.at(generator.uniform(size=(_REFIT_POINTS, dimension + 1)))
            if np.count_nonzero(inside := height(u) >= level) > 10 * _COMPONENTS:
                mixture = mixture.fitted(u[inside], weights[inside], projection)
        return cls(level, mixture)

    def at_least(self, probability: float, height: Height, size: int, generator: np.random.Generator) -> Self:
        """Return it with its level lowered, if need be, to hold about this probability."""
        u, weights = self.mixture.at(generator.uniform(size=(size, self.mixture.centres.shape[1] + 1)))
        order = np.argsort(-(heights := height(u)))
        reached = min(int(np.searchsorted(np.cumsum(weights[order]), probability * size)), size - 1)
        return replace(self, level=min(self.level, float(heights[order[reached]])))

    def pool(self, height: Height, size: int, generator: np.random.Generator) -> Pool:
        """`size` is a power of two."""
        from scipy.stats import qmc

        parts = []
        for replicate in range(_REPLICATES):
            sobol = qmc.Sobol(self.mixture.centres.shape[1] + 1, seed=generator)
            u, weights = self.mixture.at(sobol.random(size // _REPLICATES))
            inside = height(u) >= self.level
            parts.append((u[inside], weights[inside] / size, np.full(np.count_nonzero(inside), replicate)))
        return Pool._make(np.concatenate(own) for own in zip(*parts, strict=True))
