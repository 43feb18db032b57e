"""One output's calibrated edges: the split's single threshold, or CV+'s order statistic over the folds."""

from collections.abc import Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.protocols import Intervals, Stack

from .promise import LOWER
from .ranks import first_reaching
from .rules import Ranking
from .selection import Selection


def edge(intervals: Intervals, side: int, t: Array | float) -> Array:
    return intervals.lower(t) if side == LOWER else intervals.upper(t)


class Bounds(Protocol):
    def edges(self, x: Array, sides: tuple[int, ...]) -> list[Array]:
        """Return the outermost of the rankings' bounds, for each side."""

    def active(self, x: Array, side: int) -> tuple[int, float]:
        """Return the fold whose model sets the bound at the one point of `x`, and the score that it is given."""


class SplitBounds:
    def __init__(self, stack: Stack, scores: Array, rankings: Sequence[Ranking]) -> None:
        order = np.argsort(scores)
        self._stack, self._scores = stack, np.append(scores[order], np.inf)
        self._ladders = [(ranking, np.cumsum(ranking.weights[order])) for ranking in rankings]

    def _threshold(self, x: Array) -> Array:
        places = [
            first_reaching(rising, rank.mass if rank.service is None else rank.mass * (rising[-1] + rank.service(x)))
            for rank, rising in self._ladders
        ]
        return self._scores[reduce(np.maximum, places)]

    def edges(self, x: Array, sides: tuple[int, ...]) -> list[Array]:
        intervals, t = self._stack.intervals(x), self._threshold(x)
        return [edge(intervals, side, t)[0] for side in sides]

    def active(self, x: Array, side: int) -> tuple[int, float]:
        return 0, float(np.ravel(self._threshold(x))[0])


def _outward(intervals: Intervals, side: int) -> tuple[Array, Array]:
    """Return a side's base and slope, mirrored so that the bound is a high order statistic on either."""
    return (-intervals.low, intervals.below) if side == LOWER else (intervals.high, intervals.above)


class CVPlusBounds:
    def __init__(self, stack: Stack, folds: Indices, scores: Array, rankings: Sequence[Ranking]) -> None:
        self._stack = stack
        self._selections = [Selection.of(folds, scores, ranking.weights, ranking.mass) for ranking in rankings]

    def edges(self, x: Array, sides: tuple[int, ...]) -> list[Array]:
        intervals, edges = self._stack.intervals(x), []
        for side in sides:
            base, slope = _outward(intervals, side)
            outermost = reduce(np.maximum, [select(base, slope) for select in self._selections])
            edges.append(-outermost if side == LOWER else outermost)
        return edges

    def active(self, x: Array, side: int) -> tuple[int, float]:
        base, slope = _outward(self._stack.intervals(x), side)
        choices = [selection.active(base, slope) for selection in self._selections]
        return max(choices, key=lambda choice: base[choice[0], 0] + choice[1] * slope[choice[0], 0])
