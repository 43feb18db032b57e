"""The inputs' distribution, as an isoprobabilistic transform from independent standard normal variables u.

The copula turns u into normal scores z, and each marginal's table of quantiles turns a score into a value.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array

MAX_SCORE = 7.5  # OpenTURNS' quantiles stop at a tail probability of 1e-14
SCORES = np.linspace(-MAX_SCORE, MAX_SCORE, 3001)  # linear interpolation errs by a few millionths of a score


class Copula(Protocol):
    def scores(self, u: Array) -> Array: ...

    def independent(self, scores: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class GaussianCopula:
    cholesky: Array  # of the correlation matrix

    def scores(self, u: Array) -> Array:
        return u @ self.cholesky.T

    def independent(self, scores: Array) -> Array:
        return scores @ np.linalg.inv(self.cholesky).T.astype(float)


@dataclass(frozen=True, eq=False)
class Law:
    names: Names
    quantiles: Array  # (inputs, scores), at scores evenly spaced within ±MAX_SCORE
    copula: Copula
    discrete: tuple[int, ...] = ()  # these inputs take the nearest value of their tables, with no interpolation

    @property
    def dimension(self) -> int:
        return len(self.names)

    def marginal_quantiles(self, *scores: float) -> Array:
        """Return each input's values at these normal scores, with shape (inputs, scores)."""
        grid = np.linspace(-MAX_SCORE, MAX_SCORE, self.quantiles.shape[1])
        return np.array([np.interp(scores, grid, table) for table in self.quantiles])

    def physical(self, u: Array) -> Array:
        count = self.quantiles.shape[1]
        places = ((self.copula.scores(u) / MAX_SCORE + 1) / 2 * (count - 1)).clip(0, count - 1 - 1e-9)
        for column in self.discrete:
            places[:, column] = places[:, column].round().clip(max=count - 2)
        below = places.astype(np.intp)
        low, high = (self.quantiles.take(below + count * np.arange(self.dimension) + step) for step in (0, 1))
        return low + (places - below) * (high - low)

    def standard(self, x: Array) -> Array:
        grid = np.linspace(-MAX_SCORE, MAX_SCORE, self.quantiles.shape[1])
        scores = [np.interp(column, table, grid) for column, table in zip(x.T, self.quantiles, strict=True)]
        return self.copula.independent(np.transpose(scores))
