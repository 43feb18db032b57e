"""One output's bounds: the split's single threshold, or CV+'s order statistic over the folds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array, Indices, cached_rows, in_blocks
from uqbands.protocols import Intervals, Model

from .promise import LOWER, DensityRatio
from .ranks import first_reaching

Curve = Callable[[Array], Array]

_POINTS_AT_ONCE = 8192


def _edge(intervals: Intervals, side: int, t: Array | float) -> Array:
    return intervals.lower(t) if side == LOWER else intervals.upper(t)


def _beyond(side: int, bound: Array, mean: Array) -> Array:
    """Widen a bound that would leave the mean outside."""
    return np.minimum(bound, mean) if side == LOWER else np.maximum(bound, mean)


@dataclass(frozen=True, eq=False)
class Bounds(ABC):
    """The bound at x is the smallest `edge_fold(i)(x, scoreᵢ)` that has a weight of `mass` at or under it."""

    centre: Model
    families: tuple[Model, ...]
    folds: Indices
    scores: Array
    weights: Array
    mass: float

    def __call__(self, x: Array, sides: tuple[int, ...]) -> Array:
        """Return one row for each side."""

        def block_bounds(block: Array) -> Array:
            mean, edges = self.centre.predict(block), self._edges(block, sides)
            return np.array([_beyond(side, edge, mean) for side, edge in zip(sides, edges, strict=True)])

        return in_blocks(block_bounds, x, _POINTS_AT_ONCE)

    def piece(self, point: Array, side: int) -> Curve:
        """Return the smooth function that the bound follows at `point`, between its switches of fold or score."""
        x = point[None, :]
        family, t = self._active(x, side)
        edge = _edge(family.intervals(x), side, t)
        if _beyond(side, edge, self.centre.predict(x))[0] != edge[0]:
            return self.centre.predict
        return lambda points: _edge(family.intervals(points), side, t)

    @abstractmethod
    def _edges(self, x: Array, sides: tuple[int, ...]) -> list[Array]: ...

    @abstractmethod
    def _active(self, x: Array, side: int) -> tuple[Model, float]: ...


@dataclass(frozen=True, eq=False)
class SplitBounds(Bounds):
    """With `service`, `mass` is the level, and the new point's own weight counts (Tibshirani et al., 2019)."""

    service: DensityRatio | None = None

    @cached_property
    def _ladder(self) -> tuple[Array, Array]:
        order = np.argsort(self.scores)
        return np.append(self.scores[order], np.inf), np.cumsum(self.weights[order])

    def _threshold(self, x: Array) -> Array:
        scores, cumulative = self._ladder
        mass = self.mass if self.service is None else self.mass * (cumulative[-1] + self.service(x))
        return scores[first_reaching(cumulative, mass)]

    def _edges(self, x: Array, sides: tuple[int, ...]) -> list[Array]:
        intervals, t = self.families[0].intervals(x), self._threshold(x)
        return [_edge(intervals, side, t) for side in sides]

    def _active(self, x: Array, side: int) -> tuple[Model, float]:
        return self.families[0], float(np.ravel(self._threshold(x))[0])


class _Contenders(NamedTuple):
    """The runs that could set a CV+ bound: each fold's highest scores, up to the weight left above the mass."""

    folds: Indices
    scores: Array
    weights: Array | None  # None if all weigh 1
    mass: float  # to reach among these alone


def _outward(intervals: Intervals, side: int) -> tuple[Array, Array]:
    """Return a side's base and slope, mirrored so that the bound is a high order statistic on either."""
    return (-intervals.low, intervals.below) if side == LOWER else (intervals.high, intervals.above)


@dataclass(frozen=True, eq=False)
class CVPlusBounds(Bounds):
    @cached_property
    def _contenders(self) -> _Contenders:
        spare, chosen = self.weights.sum() - self.mass, []
        for fold in range(len(self.families)):
            runs = np.flatnonzero(self.folds == fold)
            runs = runs[np.argsort(-self.scores[runs])]
            chosen.append(runs[np.cumsum(self.weights[runs]) - self.weights[runs] <= spare + 1e-6])
        runs, even = np.concatenate(chosen), bool((self.weights == 1).all())
        mass = (ceil(self.mass) if even else self.mass) - self.weights.sum() + self.weights[runs].sum()
        return _Contenders(self.folds[runs], self.scores[runs], None if even else self.weights[runs], mass)

    def _intervals(self, x: Array) -> Intervals:
        """Return every fold's, as (points, folds)."""
        return Intervals(*np.array([family.intervals(x) for family in self.families]).transpose(1, 2, 0))

    def _candidates(self, base: Array, slope: Array) -> Array:
        folds, scores, _, _ = self._contenders
        return base.take(folds, axis=1) + scores * slope.take(folds, axis=1)

    def _select(self, candidates: Array) -> Array:
        _, _, weights, mass = self._contenders
        if weights is None:
            candidates.partition(round(mass) - 1, axis=1)
            return candidates[:, round(mass) - 1]
        order, rows = np.argsort(candidates, axis=1), np.arange(len(candidates))
        return candidates[rows, order[rows, first_reaching(np.cumsum(weights[order], axis=1), mass - 1e-9)]]

    def _edges(self, x: Array, sides: tuple[int, ...]) -> list[Array]:
        intervals, step, edges = self._intervals(x), cached_rows(len(self._contenders.folds)), []
        for side in sides:
            (base, slope), edge = _outward(intervals, side), np.empty(len(x))
            for start in range(0, len(x), step):
                rows = slice(start, start + step)
                edge[rows] = self._select(self._candidates(base[rows], slope[rows]))
            edges.append(-edge if side == LOWER else edge)
        return edges

    def _active(self, x: Array, side: int) -> tuple[Model, float]:
        candidates = self._candidates(*_outward(self._intervals(x), side))
        run = np.argmax(candidates[0] == self._select(candidates.copy()))
        return self.families[self._contenders.folds[run]], float(self._contenders.scores[run])
