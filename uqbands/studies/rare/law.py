"""A continuous law of the inputs, as a map from independent standard normal variables u.

The copula turns u into normal scores z, and each marginal's table of quantiles turns a score into a value.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array, Mask

FARTHEST = 7.5  # OpenTURNS' quantiles stop at a tail of 1e-14
SCORES = np.linspace(-FARTHEST, FARTHEST, 3001)  # between them a straight line errs by a few millionths of a deviation


class Copula(Protocol):
    def scores(self, u: Array) -> Array: ...

    def independent(self, scores: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class GaussianCopula:
    root: Array  # the lower triangular factor of the correlations

    def scores(self, u: Array) -> Array:
        return u @ self.root.T

    def independent(self, scores: Array) -> Array:
        return scores @ np.linalg.inv(self.root).T.astype(float)


@dataclass(frozen=True, eq=False)
class Law:
    names: Names
    quantiles: Array  # (inputs, scores), at scores evenly spaced within ±FARTHEST
    copula: Copula

    @property
    def dimension(self) -> int:
        return len(self.names)

    @property
    def spread(self) -> Array:
        """The length of each input's middle 68%."""
        scores = np.linspace(-FARTHEST, FARTHEST, self.quantiles.shape[1])
        return np.array([np.ptp(np.interp([-1, 1], scores, own)) for own in self.quantiles])

    def _places(self, u: Array) -> Array:
        last = self.quantiles.shape[1] - 1
        return ((self.copula.scores(u) / FARTHEST + 1) / 2 * last).clip(0, last - 1e-9)

    def physical(self, u: Array) -> Array:
        count, places = self.quantiles.shape[1], self._places(u)
        below = places.astype(np.intp)
        low, high = (self.quantiles.take(below + count * np.arange(self.dimension) + step) for step in (0, 1))
        return low + (places - below) * (high - low)

    def standard(self, x: Array) -> Array:
        grid = np.linspace(-FARTHEST, FARTHEST, self.quantiles.shape[1])
        return self.copula.independent(
            np.array([np.interp(*own, grid) for own in zip(x.T, self.quantiles, strict=True)]).T
        )


@dataclass(frozen=True, eq=False)
class MixedLaw(Law):
    """Its `discrete` inputs take the nearest value of their tables, and none between."""

    discrete: Mask

    def _places(self, u: Array) -> Array:
        places = super()._places(u)
        return np.where(self.discrete, places.round().clip(max=self.quantiles.shape[1] - 2), places)
