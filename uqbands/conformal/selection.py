"""CV+'s order statistic: at each point, the candidate `base[fold] + score·slope[fold]` of a given weighted rank."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, cached_rows

from .ranks import first_reaching


@dataclass(frozen=True, eq=False)
class Selection:
    """The runs that could set the bound: each fold's highest scores, up to the weight left above the mass."""

    folds: Indices
    scores: Array
    weights: Array | None  # None if all weigh 1
    mass: float  # to reach among these alone

    @classmethod
    def of(cls, folds: Indices, scores: Array, weights: Array, mass: float) -> Self:
        spare, chosen = weights.sum() - mass, []
        for fold in range(folds.max() + 1):
            runs = np.flatnonzero(folds == fold)
            runs = runs[np.argsort(-scores[runs])]
            chosen.append(runs[np.cumsum(weights[runs]) - weights[runs] <= spare + 1e-6])
        runs, even = np.concatenate(chosen), bool((weights == 1).all())
        mass = (ceil(mass) if even else mass) - weights.sum() + weights[runs].sum()
        return cls(folds[runs], scores[runs], None if even else weights[runs], mass)

    def __call__(self, base: Array, slope: Array) -> Array:
        """From two arrays of shape (folds, points), return (points,)."""
        values, step = np.empty(base.shape[1]), cached_rows(len(self.folds))
        for start in range(0, len(values), step):
            points = slice(start, start + step)
            values[points] = self._select(self._candidates(base[:, points], slope[:, points]))
        return values

    def active(self, base: Array, slope: Array) -> tuple[int, float]:
        """Return the fold and the score that set the bound at the first point."""
        candidates = self._candidates(base, slope)
        run = np.argmax(candidates[0] == self._select(candidates.copy())[0])
        return int(self.folds[run]), float(self.scores[run])

    def _candidates(self, base: Array, slope: Array) -> Array:
        return base.T.take(self.folds, axis=1) + self.scores * slope.T.take(self.folds, axis=1)

    def _select(self, candidates: Array) -> Array:
        if self.weights is None:
            candidates.partition(round(self.mass) - 1, axis=1)
            return candidates[:, round(self.mass) - 1]
        order, rows = np.argsort(candidates, axis=1), np.arange(len(candidates))
        places = first_reaching(np.cumsum(self.weights[order], axis=1), self.mass - 1e-9)
        return candidates[rows, order[rows, places]]
