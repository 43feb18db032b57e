"""Pairs of independent quasi-random points in standard normal space, in replicates that show the sampling error."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.imports import imported
from uqbands.studies.rare.law import Law

REPLICATES = 8
_TAIL_STRETCH = 0.1  # for one input: a normal score of 3 is drawn at 5.7


class Pairs(NamedTuple):
    a: Array
    b: Array
    weights: Array  # of importance, which add up to 1

    def split(self, rows: int) -> Iterator[Pairs]:
        return (Pairs._make(part[start : start + rows] for part in self) for start in range(0, len(self.a), rows))


def power_of_two(least: float) -> int:
    return 2 ** max(int(np.ceil(np.log2(least))), 0)


def replicates(law: Law, is_unbounded: Mask, count: int, seed: int) -> Iterator[Pairs]:
    """Each has `count` pairs. Unbounded inputs are moved outward, since a long tail holds much of the variance."""
    generator, stretched = np.random.default_rng(seed), np.tile(is_unbounded[law.random], 2)
    stretch = stretched * _TAIL_STRETCH / max(int(stretched.sum()), 1) ** 0.75
    for _ in range(REPLICATES):
        uniform = imported("scipy.stats.qmc").Sobol(2 * law.dimension, rng=generator).random(power_of_two(count))
        scores = ndtri(uniform[:count].clip(1e-12, 1 - 1e-12))
        moved = scores * (1 + stretch * scores**2)
        weights = np.prod((1 + 3 * stretch * scores**2) * np.exp((scores**2 - moved**2) / 2), axis=1)
        yield Pairs(moved[:, : law.dimension], moved[:, law.dimension :], weights / weights.sum())


def dependent_blocks(law: Law) -> Indices:
    """Number the random inputs, so that those with different numbers are independent."""
    u = np.random.default_rng(0).normal(size=(4, law.dimension))
    moves = [law.copula.scores(u + step) - law.copula.scores(u) for step in np.eye(law.dimension)]
    return connected_components(np.abs(moves).max(axis=1) > 1e-6, directed=False)[1]


def weighted_sample(points: Sequence[Pairs]) -> tuple[Array, Array]:
    """Return both points of every pair, and weights that add up to 1."""
    a, b, weights = map(np.concatenate, zip(*points, strict=True))
    return np.vstack([a, b]), np.tile(weights, 2) / (2 * weights.sum())
