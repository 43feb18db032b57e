"""What kind of values each input takes, and the features that models read of them.

The features are the inputs, then an indicator for each category of an input that has three or more. A fit sees zeros in
place of such an input's code, so that it cannot take the code for a number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask

from .table import listed

SAME = 1e-9  # values this close, as a share of their range, are equal
_ROUNDING_JUMP = 200  # more than the step of any logarithmic grid
_MIN_POINTS_PER_LEVEL = 3  # with fewer, ties are taken for rounding


def level_numbers(values: Array) -> Indices:
    """Number a column's distinct values from the lowest. Those that differ by rounding alone are one."""
    order = np.argsort(values)
    rising, span = values[order], np.ptp(values)
    # Relative to the value too, or the low end of a column that spans many decades would be one level.
    tolerance = SAME * np.minimum(span, np.abs(rising[1:])) + 4e-15 * np.maximum(span, np.abs(rising[1:]))
    numbers = np.zeros(len(values), np.intp)
    numbers[order[1:]] = np.cumsum(np.diff(rising) > tolerance)
    return numbers


def rounded_level_numbers(values: Array) -> Indices:
    """Number a column's levels, joining the values that differ by far less than the others, as rounded ones do."""
    numbers = level_numbers(values)
    gaps = np.diff(values_of_levels(values, numbers))
    rising = np.sort(gaps)
    jumps = np.flatnonzero(rising[1:] > _ROUNDING_JUMP * rising[:-1])
    if not len(jumps) or jumps[-1] == 0:  # one small gap may be meant
        return numbers
    return np.append(0, np.cumsum(gaps > rising[jumps[-1]]))[numbers]


def values_of_levels(values: Array, numbers: Indices) -> Array:
    return values[np.unique(numbers, return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class Column:
    """`kind` is "real", "whole" or "category". `levels` are the rising values of an input that takes only a few.

    A category's levels are its codes, and its `labels` their text if it has any.
    """

    name: str
    kind: str = "real"
    levels: Array | None = None
    labels: tuple[str, ...] | None = None

    @classmethod
    def of(cls, name: str, values: Array, numbers: Indices) -> Self:
        """Describe an input from its values at distinct points, and their level numbers."""
        levels = values_of_levels(values, numbers)
        is_discrete = len(levels) > 1 and len(values) >= _MIN_POINTS_PER_LEVEL * len(levels)
        return cls(name, "whole" if (values == np.round(values)).all() else "real", levels if is_discrete else None)

    @property
    def level_count(self) -> int:
        return 0 if self.levels is None else len(self.levels)

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def codes(self) -> dict[Any, float]:
        """Each category's code, by its label or its number."""
        levels = [] if self.levels is None else self.levels.tolist()
        return dict(zip(self.labels or levels, levels, strict=True))

    def label_of(self, code: float) -> str:
        return f"{code:g}" if self.labels is None else self.labels[round(code)]

    def listed_codes(self) -> str:
        return listed((f"{code:g} {label}" for label, code in self.codes.items()), 20)

    def describe_codes(self) -> str:
        if self.labels is None:
            return f"Its categories are {listed(map(self.label_of, self.codes), 20)}"
        return f"Its codes and categories are {self.listed_codes()}"

    def has(self, values: Array) -> Mask:
        """Mark the values that are among its levels, but for rounding."""
        assert self.levels is not None
        return np.abs(values - self.levels[self.level_of(values)]) <= SAME * np.ptp(self.levels)

    @property
    def is_count(self) -> bool:
        """Whether its levels are consecutive whole numbers, as are those of a flag or a count."""
        return self.kind == "whole" and self.levels is not None and bool((np.diff(self.levels) == 1).all())

    def level_of(self, values: Array) -> Indices:
        """Return the number of the level nearest to each value."""
        assert self.levels is not None
        return np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, values)

    def narrowed_to(self, values: Array) -> Self:
        """Keep the levels that these values have."""
        if self.levels is None or self.is_category:
            return self
        levels = self.levels[np.unique(self.level_of(values))]
        return replace(self, levels=levels if len(levels) > 1 else None)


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
