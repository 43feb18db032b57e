"""CV+'s order statistic: at each point, the weighted rank among the folds' edges at their own runs' scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.compiled import compiled
from uqbands.protocols import Intervals

from .promise import LOWER


@dataclass(frozen=True, eq=False)
class Selection:
    """`scores` and `weights` are (folds, runs), each fold's from its highest score down, and end with −∞."""

    scores: Array
    weights: Array
    spare: float  # the weight that may lie beyond the bound

    @classmethod
    def of(cls, folds: Indices, scores: Array, weights: Array, mass: float) -> Self:
        shape = folds.max() + 1, np.bincount(folds).max() + 1
        selection = cls(np.full(shape, -np.inf), np.full(shape, np.inf), weights.sum() - mass + 1e-9)
        for fold in range(shape[0]):
            runs = np.flatnonzero(folds == fold)
            runs = runs[np.argsort(-scores[runs])]
            selection.scores[fold, : len(runs)], selection.weights[fold, : len(runs)] = scores[runs], weights[runs]
        return selection

    def __call__(self, intervals: Intervals, side: int) -> Array:
        """From intervals of shape (folds, *cells, points), return each bound, and the fold and score that set it."""
        if intervals.low.ndim > 2:
            flat = Intervals._make(member.reshape(len(member), -1) for member in intervals)
            return self(flat, side).reshape(3, *intervals.low.shape[1:])
        low, high, below, above, floor, ceiling, leak = intervals
        outward = (-1.0, low, below, floor) if side == LOWER else (1.0, high, above, ceiling)
        found = np.empty((3, low.shape[1]))
        _merge(self.scores, self.weights, self.spare, *outward, leak, found)
        return found


@compiled
def _merge(
    scores: Array,
    weights: Array,
    spare: float,
    sign: float,
    base: Array,
    slope: Array,
    cutoff: Array,
    leak: Array,
    found: Array,
) -> None:
    """An edge grows with its score, so take the outermost of the folds' next edges until the spare weight is spent."""
    places, edges = np.empty(len(scores), np.intp), np.empty(len(scores))
    for p in range(base.shape[1]):
        beyond, first, last = 0.0, 0, len(scores)
        for fold in range(len(scores)):
            places[fold] = 0
        while True:
            for fold in range(first, last):
                t = scores[fold, places[fold]]
                uncut, cut = sign * base[fold, p] + t * slope[fold, p], sign * cutoff[fold, p] + t * leak[fold, p]
                edges[fold] = cut if cut < uncut else uncut
            best = 0
            for fold in range(1, len(scores)):
                best = fold if edges[fold] > edges[best] else best
            beyond += weights[best, places[best]]
            if beyond > spare:
                break
            places[best] += 1
            first, last = best, best + 1
        found[0, p], found[1, p], found[2, p] = sign * edges[best], best, scores[best, places[best]]
