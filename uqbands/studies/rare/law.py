"""The inputs' distribution, as an isoprobabilistic transform from independent standard normal variables u.

The copula turns u into normal scores z, and each marginal's table of quantiles turns a score into a value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array, Indices

MAX_SCORE = 7.5  # OpenTURNS' quantiles stop at a tail probability of 1e-14
SCORES = np.linspace(-MAX_SCORE, MAX_SCORE, 3001)  # linear interpolation errs by a few millionths of a score


class Copula(Protocol):
    def scores(self, u: Array) -> Array: ...

    def independent(self, scores: Array) -> Array: ...

    def marginal(self, variables: Sequence[int]) -> Copula:
        """Return that of some variables, in their order."""


@dataclass(frozen=True, eq=False)
class GaussianCopula:
    cholesky: Array  # of the correlation matrix

    def scores(self, u: Array) -> Array:
        return u @ self.cholesky.T

    def independent(self, scores: Array) -> Array:
        return scores @ np.linalg.inv(self.cholesky).T.astype(float)

    def marginal(self, variables: Sequence[int]) -> Copula:
        rows = self.cholesky[list(variables)]
        return GaussianCopula(np.asarray(np.linalg.cholesky(rows @ rows.T), float))


@dataclass(frozen=True, eq=False)
class Steps:
    """A discrete input takes its rising `values` in turn, as its normal score passes the `edges`."""

    place: int
    values: Array
    edges: Array

    def at(self, scores: Array) -> Array:
        return self.values[np.searchsorted(self.edges, scores)]

    @property
    def probabilities(self) -> Array:
        return np.diff(ndtr(self.edges), prepend=0, append=1)

    def score_of(self, x: Array) -> Array:
        """Return the median score of each value's step."""
        medians = ndtri((np.append(0, ndtr(self.edges)) + self.probabilities / 2).clip(1e-15, 1 - 1e-15))
        return medians[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, x)]


@dataclass(frozen=True, eq=False)
class Law:
    names: Names
    quantiles: Array  # (inputs, scores), at scores evenly spaced within ±MAX_SCORE
    copula: Copula
    steps: tuple[Steps, ...] = ()

    @cached_property
    def random(self) -> Indices:
        """The inputs that are not constant. Each has a variable in u."""
        return np.flatnonzero(np.ptp(self.quantiles, axis=1))

    @property
    def dimension(self) -> int:
        return len(self.random)

    @property
    def stepped(self) -> Indices:
        """The variables of the discrete inputs."""
        return np.searchsorted(self.random, [steps.place for steps in self.steps])

    def marginal_quantiles(self, *scores: float) -> Array:
        """Return each input's values at these normal scores, with shape (inputs, scores)."""
        return self.at(np.tile(np.array(scores, float)[:, None], self.dimension)).T

    def at(self, scores: Array) -> Array:
        """Return the inputs at these normal scores of the random ones."""
        count = self.quantiles.shape[1]
        places = ((scores / MAX_SCORE + 1) / 2 * (count - 1)).clip(0, count - 1 - 1e-9)
        below = places.astype(np.intp)
        low, high = (self.quantiles.take(below + count * self.random + step) for step in (0, 1))
        x = np.tile(self.quantiles[:, 0], (len(scores), 1))
        x[:, self.random] = low + (places - below) * (high - low)
        for steps, variable in zip(self.steps, self.stepped, strict=True):
            x[:, steps.place] = steps.at(scores[:, variable])
        return x

    def physical(self, u: Array) -> Array:
        return self.at(self.copula.scores(u))

    def standard(self, x: Array) -> Array:
        grid = np.linspace(-MAX_SCORE, MAX_SCORE, self.quantiles.shape[1])
        scores = [np.interp(x[:, place], self.quantiles[place], grid) for place in self.random]
        for steps, variable in zip(self.steps, self.stepped, strict=True):
            scores[variable] = steps.score_of(x[:, steps.place])
        return self.copula.independent(np.transpose(scores))

    def centred(self, u: Array) -> Array:
        """Move each point to the middle of its steps, so that a distance between two is one between their inputs."""
        return self.standard(self.physical(u)) if self.steps else u
