"""From the user's inputs to the features that models read.

They are the inputs, then an indicator for each category of an input that has three or more. A fit sees zeros in place
of such an input's code, so that it cannot take the code for a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices

from .columns import Column


@dataclass(frozen=True, eq=False)
class Encoding:
    """Each feature is its source's value or, if its low and high are finite, 1 between those and 0 elsewhere."""

    sources: Indices  # the input that each feature reads
    lows: Array
    highs: Array

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        features = [(place, np.nan, np.nan) for place in range(len(columns))]
        for place, column in enumerate(columns):
            if column.is_category and column.levels is not None and column.level_count > 2:
                half_gap = np.diff(column.levels).min() / 2
                features += [(place, code - half_gap, code + half_gap) for code in column.levels]
        sources, lows, highs = np.array(features).T
        return cls(sources.astype(np.intp), lows, highs)

    @cached_property
    def _marks(self) -> Indices:
        return np.flatnonzero(np.isfinite(self.lows))

    @cached_property
    def indicators(self) -> tuple[Indices, ...]:
        sources = self.sources[self._marks]
        return tuple(self._marks[sources == source] for source in np.unique(sources))

    def features(self, x: Array) -> Array:
        if len(self.sources) == x.shape[1]:
            return x
        features = x.take(self.sources, axis=1)
        codes = features[:, self._marks]
        features[:, self._marks] = (self.lows[self._marks] < codes) & (codes < self.highs[self._marks])
        return features

    def for_fitting(self, x: Array) -> Array:
        features = self.features(x)
        if self.indicators:
            features[:, self.sources[self._marks]] = 0.0
        return features
