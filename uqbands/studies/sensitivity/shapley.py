"""Shapley effects (Owen, 2014; Song, Nelson and Staum, 2016), by random orders of the inputs.

Along an order, keep a point's first k groups and draw the others again, given those. Half the mean squared change is
the variance that they leave, and a group's effect is the mean fall in it when its turn comes (Goda, 2021). Rosenblatt's
transform in that order makes the conditional draws.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.studies.rare.law import Law

from .intervals import Output, Parts, Shares, shares_of
from .sampling import REPLICATES, Pairs, dependent_blocks, power_of_two, replicates, weighted_sample


def _orders(count: int, generator: np.random.Generator) -> Iterator[Indices]:
    """Yield a balanced set: each group takes each place twice, and precedes each other one as often as it follows."""
    first = generator.permutation(count)
    for shift in range(count):
        yield from (np.roll(first, shift), np.roll(first, shift)[::-1])


@dataclass(frozen=True, eq=False)
class _Sampler:
    law: Law
    blocks: Indices
    copula_of: Callable[[tuple[int, ...]], Callable[[Array], Array]]

    def physical(self, u: Array, turns: Indices) -> Array:
        """Turn (..., variables) into inputs, each drawn given those of earlier `turns`."""
        scores, order = u.reshape(-1, u.shape[-1]).copy(), np.argsort(turns, kind="stable")
        for block in np.flatnonzero(np.bincount(self.blocks) > 1):
            members = order[self.blocks[order] == block]
            scores[:, members] = self.copula_of(tuple(members.tolist()))(scores[:, members])
        return self.law.at(scores).reshape(*u.shape[:-1], -1)


def _parts(output: Output, sampler: _Sampler, pairs: Pairs, groups: Mask, generator: np.random.Generator) -> Parts:
    count, owners = len(groups), groups.argmax(axis=0)[sampler.law.random]
    parts = np.zeros((count, output.predictor.design.response.nodes))
    for order, some in zip(_orders(count, generator), pairs.split(len(pairs.a) // (2 * count)), strict=True):
        turns = np.argsort(order)[owners]
        is_kept = (turns < np.arange(count + 1)[:, None])[:, None]
        for a, b, weights in some.split(output.rows_at_once(count + 1)):
            values = output.mean(sampler.physical(np.where(is_kept, a, b), turns))
            parts[order] -= np.diff(weights @ (values - values[-1]) ** 2 / 2, axis=0)
    return Parts(parts, parts.sum(axis=0))


def shapley_effects(
    output: Output, law: Law, is_unbounded: Mask, groups: Mask, size: int, confidence: float, seed: int
) -> list[Shares]:
    """`groups` is (groups, inputs)."""
    orders, generator = 2 * len(groups), np.random.default_rng([seed, 1])
    drawn = list(replicates(law, is_unbounded, orders * power_of_two(size / REPLICATES / orders / 2**0.5), seed))
    sampler = _Sampler(law, dependent_blocks(law), cache(lambda members: law.copula.marginal(members).scores))
    parts = [_parts(output, sampler, pairs, groups, generator) for pairs in drawn]
    u, weights = weighted_sample(drawn)
    return shares_of(output, [parts], (law.physical(u), weights), confidence)
