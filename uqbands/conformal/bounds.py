"""One output's calibrated edges: the split's single threshold, or CV+'s order statistic over the folds."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.protocols import Intervals, Stack

from .promise import LOWER
from .ranks import first_reaching
from .rules import Ranking
from .selection import Selection
from .smoothing import SOFTNESS, rounded_rank


def edge(intervals: Intervals, side: int, t: Array | float) -> Array:
    return intervals.lower(t) if side == LOWER else intervals.upper(t)


class Active(NamedTuple):
    """What sets a bound at one point: a fold, its intervals there, and the score that they are given."""

    fold: int
    intervals: Intervals
    t: float


class Bounds(Protocol):
    def edges(self, x: Array, intervals: Intervals, sides: tuple[int, ...]) -> list[Array]:
        """Return the outermost of the rankings' bounds, for each side, from the stack's intervals at `x`."""

    def active(self, x: Array, side: int) -> Active:
        """`x` holds one point."""

    def smooth_edge(self, x: Array, side: int) -> Array:
        """Return one side, without the kinks that calibration gives it."""


def _active(intervals: Intervals, fold: int, t: float) -> Active:
    return Active(fold, Intervals._make(field[fold, 0] for field in intervals), t)


def edge_gradient(active: Active, side: int, gradients: Intervals) -> Array:
    """Return the gradient of the active edge, from those of its intervals' fields."""
    values, t = active.intervals, active.t
    if side == LOWER:
        is_cut = values.lower(t) != values.low - t * values.below
        return gradients.floor if is_cut else gradients.low - t * gradients.below
    is_cut = values.upper(t) != values.high + t * values.above
    return gradients.ceiling if is_cut else gradients.high + t * gradients.above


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

    def edges(self, x: Array, intervals: Intervals, sides: tuple[int, ...]) -> list[Array]:
        t = self._threshold(x)
        return [edge(intervals, side, t)[0] for side in sides]

    def active(self, x: Array, side: int) -> Active:
        return _active(self._stack.intervals(x), 0, float(np.ravel(self._threshold(x))[0]))

    def smooth_edge(self, x: Array, side: int) -> Array:
        return self.edges(x, self._stack.intervals(x), (side,))[0]


class CVPlusBounds:
    def __init__(self, stack: Stack, folds: Indices, scores: Array, rankings: Sequence[Ranking]) -> None:
        self._stack, self._folds, self._scores, self._rankings = stack, folds, scores, rankings
        self._selections = [Selection.of(folds, scores, ranking.weights, ranking.mass) for ranking in rankings]

    def _outermost(self, intervals: Intervals, side: int) -> Array:
        found = self._selections[0](intervals, side)
        for other in (select(intervals, side) for select in self._selections[1:]):
            found = np.where((other[0] < found[0]) == (side == LOWER), other, found)
        return found

    def edges(self, x: Array, intervals: Intervals, sides: tuple[int, ...]) -> list[Array]:
        return [self._outermost(intervals, side)[0] for side in sides]

    def active(self, x: Array, side: int) -> Active:
        intervals = self._stack.intervals(x)
        _, fold, t = self._outermost(intervals, side)[:, 0].tolist()
        return _active(intervals, int(fold), t)

    def smooth_edge(self, x: Array, side: int) -> Array:
        intervals, sign, each = self._stack.intervals(x), -1 if side == LOWER else 1, []
        edges = sign * edge(Intervals._make(field[self._folds] for field in intervals), side, self._scores[:, None])
        for ranking, select in zip(self._rankings, self._selections, strict=True):
            t = np.quantile(np.abs(self._scores[ranking.weights > 0]), ranking.mass / ranking.weights.sum())
            softness = SOFTNESS / 2 * np.abs(intervals.upper(t) - intervals.lower(t)).mean(axis=0) + 1e-300
            each.append(rounded_rank(edges, ranking, sign * select(intervals, side)[0], softness))
        return sign * np.max(each, axis=0)
