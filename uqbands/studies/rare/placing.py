"""Where a reliability study puts its runs, in standard normal space."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from uqbands.numerics.arrays import Array

from .sampler import Pool

_FIRST_INDEX = 4.5  # the first design is spread for failures this many deviations away, a probability of 3e-6
_WIDEST, _FARTHEST = 2.3, 5.5
_BEYOND = 1.3  # deviations past the known failures: a failure region that matters reaches well inside that sphere
_CANDIDATES = 3000
_STEP = 0.1  # deviations


def first_design(count: int, dimension: int, generator: np.random.Generator) -> Array:
    """Return a Latin hypercube that is wider than the law. In many dimensions a little is already far."""
    strata = generator.permuted(np.tile(np.arange(count), (dimension, 1)), axis=1).T
    spread = min(np.sqrt(1 + 1.3 * _FIRST_INDEX**2 / dimension), _WIDEST)
    return (spread * ndtri((strata + generator.uniform(0.2, 0.8, strata.shape)) / count)).clip(-_FARTHEST, _FARTHEST)


def near_the_limit(pool: Pool, doubt: Array, taken: Array, count: int, generator: np.random.Generator) -> Array:
    """Take in turn the point that is near the most doubtful probability, which then counts for less."""
    least = np.sort(doubt)[: 20 * count][-1]  # even a sure model must offer enough points
    need = pool.weights * ndtr(-doubt / max(least / 2, 1.0))
    drawn = np.argsort(generator.exponential(size=len(need)) / (need + 1e-300))[: max(30 * count, 300)]
    u, merit = pool.u[drawn], np.exp(-doubt[drawn] / max(least, 1.0))
    gaps, chosen = cdist(u, u), list[int]()
    nearest = cdist(u, taken).min(axis=1) if len(taken) else np.full(len(u), gaps.max())
    nearest = np.minimum(nearest, np.quantile(gaps, 0.9)) + 1e-9
    for _ in range(min(count, len(u))):
        gains = merit * (np.maximum(nearest**2 - gaps**2, 0) @ merit)
        gains[chosen] = -1.0
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, gaps[chosen[-1]])
    return u[chosen]


def ball(probability: float, dimension: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Return points as far out as any other failure region of such a probability could lie, and their weights.

    Nearer the centre a smaller region matters, so a gap among the runs weighs more there.
    """
    index = max(-float(ndtri(np.clip(probability, 1e-8, 0.1))), 0.0) + _BEYOND
    directions = generator.normal(size=(_CANDIDATES, dimension))
    radii = np.sqrt(dimension - 1 + index**2) * generator.uniform(size=_CANDIDATES) ** (1 / dimension)
    weights = np.exp(-(radii**2) / (dimension - 1 + index**2))
    return radii[:, None] * directions / np.linalg.norm(directions, axis=1, keepdims=True), weights


def unexplored(candidates: Array, weights: Array, taken: Array, count: int) -> Array:
    """Take in turn the candidate in the widest gap among the runs. No model is trusted here."""
    nearest, chosen = cdist(candidates, taken).min(axis=1), []
    for _ in range(count):
        chosen.append(int((weights * nearest).argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(candidates - candidates[chosen[-1]], axis=1))
    return candidates[chosen]


def beside(crashes: Array, taken: Array) -> Array:
    """Return a point just beyond each crash that has no run there yet. If a region is the cause, it crashes too."""
    probes = crashes + _STEP * crashes / np.maximum(np.linalg.norm(crashes, axis=1, keepdims=True), 1e-100)
    return probes[cdist(probes, taken).min(axis=1, initial=np.inf) > _STEP / 2]
