"""The calibration runs that a point's bounds rest on: all of them or, with `by`, those of its own category."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.protocols import Intervals

from .band import ALWAYS_HELD, Band
from .bounds import Active, Bounds
from .promise import SIDES, Promise
from .rules import Ranking, ScoredRuns

Sorter = Callable[[Array], Indices]  # from points to their strata


def sorter_of(band: Band, promise: Promise) -> Sorter:
    if (by := promise.by) is None:
        return lambda x: np.zeros(len(x), np.intp)
    return lambda x: band.design.inputs[by].level_of(x[:, by])


def parts(numbers: Indices) -> Iterator[tuple[int, Mask]]:
    return ((number, numbers == number) for number in np.unique(numbers).tolist())


@dataclass(frozen=True, eq=False)
class Stratum:
    kept: Mask  # among the band's scored runs
    runs: ScoredRuns
    rankings: list[Ranking]
    bounds: list[Bounds]  # one for each output

    @classmethod
    def of(cls, band: Band, promise: Promise, kept: Mask) -> Self:
        rule, runs = promise.rule(len(band.outputs)), band.scored if kept.all() else band.scored.among(kept)
        scores = np.array([output.scores[list(SIDES[promise.side])].max(axis=0)[kept] for output in band.outputs])
        rankings = rule.rankings(runs, scores)
        bounds = [
            band.plan.calibration.bounds(stack, runs.folds, own, _also_among(rankings, telling(band, output)[kept]))
            for output, (stack, own) in enumerate(zip(band.stacks, rule.ranked(runs, scores), strict=True))
        ]
        return cls(kept, runs, rankings, bounds)


def telling(band: Band, output: int) -> Mask:
    """Mark the scored runs that show an error's size. One on a limit shows none if the mean was beyond that limit."""
    scores = band.outputs[output].scores
    return (scores.min(axis=0) != ALWAYS_HELD) | (scores.max(axis=0) > 0)


def _also_among(rankings: list[Ranking], kept: Mask) -> list[Ranking]:
    """Runs on a limit are held for nothing, and would leave all the misses to the others. So rank those alone too."""
    weights = [(own, own.weights * kept) for own in rankings if own.service is None and not kept.all()]
    return rankings + [Ranking(some, own.mass * some.sum() / own.weights.sum()) for own, some in weights if some.any()]


@dataclass(frozen=True, eq=False)
class StratifiedBounds:
    sorter: Sorter
    bounds: Sequence[Bounds]  # one for each stratum

    def edges(self, x: Array, intervals: Intervals, sides: tuple[int, ...]) -> list[Array]:
        edges = np.empty((len(sides), len(x)))
        for number, own in parts(self.sorter(x)):
            some = Intervals._make(np.ascontiguousarray(field[:, own]) for field in intervals)
            edges[:, own] = self.bounds[number].edges(x[own], some, sides)
        return list(edges)

    def active(self, x: Array, side: int) -> Active:
        return self.bounds[self.sorter(x)[0]].active(x, side)

    def smooth_edge(self, x: Array, side: int) -> Array:
        edge = np.empty(len(x))
        for number, own in parts(self.sorter(x)):
            edge[own] = self.bounds[number].smooth_edge(x[own], side)
        return edge
