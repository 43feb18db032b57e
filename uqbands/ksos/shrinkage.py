"""How far a width may vary, by the evidence of a linear model of the residuals' sizes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array

from .features import Expansion, Features

RANK = 30  # a few hundred residuals support no more features. Past `LARGE` runs there are three times as many
LARGE = 2000
_VARIANCES = np.array([0.02, 0.06, 0.2, 0.6, 2.0])[:, None]  # of the sizes' trend, over that of their scatter
_LARGEST_SIZE = 3.0  # in typical residuals: one wild run is no evidence
_TEMPERATURE = 1.5  # sizes are not Gaussian, and neighbours' residuals are not independent
_CONSTANT = 3.0  # large enough that the penalty leaves the width's level free
_FREEDOM = 0.11  # a feature's scale for each root of a run, at which the soft margin shrinks as the linear model does


@dataclass(frozen=True, eq=False)
class ShrunkFeatures:
    """Rows `values`: a constant, then centred features that are each scaled to what the residuals can support.

    A fit with a penalty on its norm is then drawn to a constant width, and not to none.
    """

    values: Array
    _features: Features
    _mapping: Array

    @classmethod
    def build(cls, z: Array, residuals: Array) -> Self:
        count, features = len(z), Features.build(z, 1e-4, RANK if len(z) < LARGE else 3 * RANK)
        centred = features.values - features.values.mean(axis=0)
        spectrum, rotation = np.linalg.eigh(centred.T @ centred)
        spectrum, sizes = np.maximum(spectrum, 1e-9), np.minimum(np.abs(residuals), _LARGEST_SIZE)
        explained = ((sizes - sizes.mean()) @ centred @ rotation) ** 2 / (spectrum * count * sizes.var() + 1e-100)
        kept = _VARIANCES * spectrum / (1 + _VARIANCES * spectrum)  # by a ridge regression, of each component
        logs = (np.log1p(-kept).sum(axis=1) - count * np.log1p(-kept @ explained)) / (2 * _TEMPERATURE)
        share = np.exp(logs - np.logaddexp.reduce(logs, initial=0.0)) @ kept  # a constant width has log odds 0
        mapping = rotation * _FREEDOM * np.sqrt(count * share / (1 - share) / spectrum)
        values = np.column_stack([np.full(count, _CONSTANT), centred @ mapping])
        return cls(values, features, mapping)

    def roots(self, factors: Array) -> tuple[Array, Expansion]:
        """Return the functions `values @ factors`, for any z: their constant parts, and the rest."""
        weights = self._mapping @ factors[1:]
        return _CONSTANT * factors[0] - self._features.values.mean(axis=0) @ weights, self._features.expansion(weights)
