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
_ROUNDING = 1e-5  # of a normal score, which OpenTURNS may find by a root search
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
    """Number the random inputs, so that those with different numbers are independent.

    Moving one variable shows which others follow it, but may miss a link, as in a mixture. So each block must also give
    the same scores alone, or else all are one block.
    """
    scores = law.copula.scores(u := np.random.default_rng(0).normal(size=(8, law.dimension)))
    moves = [law.copula.scores(u * (1 - 2 * flip)) - scores for flip in np.eye(law.dimension)]
    count, blocks = connected_components(np.abs(moves).max(axis=1) > _ROUNDING, directed=False)
    for members in (np.flatnonzero(blocks == block) for block in range(count)):
        alone = law.copula.marginal(members.tolist()).scores(u[:, members]) if len(members) > 1 else u[:, members]
        if np.abs(alone - scores[:, members]).max() > _ROUNDING:
            return np.zeros_like(blocks)
    return blocks


def weighted_sample(points: Sequence[Pairs]) -> tuple[Array, Array]:
    """Return both points of every pair, and weights that add up to 1."""
    a, b, weights = map(np.concatenate, zip(*points, strict=True))
    return np.vstack([a, b]), np.tile(weights, 2) / (2 * weights.sum())
