"""Lower and upper widths for standardised residuals, by a soft-margin kSoS that is drawn to a constant."""

from dataclasses import dataclass

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.scaling import snapped, varies

from .features import Expansion
from .influence import dependence
from .quantile import RANK, fit_squares
from .shrinkage import ShrunkFeatures

LENGTHSCALE = 1.0  # on standardised coordinates
FLOOR = 0.03
_CRITICAL_VALUE = 13.0  # a χ² that one of dozens of coordinates seldom has by chance
_WEIGHT_PER_UNIT = 0.15  # of χ² past that
_MIN_WEIGHT = 0.01  # of the largest squared weight
_CRITICAL_SKEW = 2.0  # standard errors
_MIN_RUNS_A_SIDE = 8


@dataclass(frozen=True, eq=False)
class Widths:
    """The squared widths below and above are `constants + mixture @ (offsets + roots(z))²`, at `z = (c − low)·rates`.

    Here c is some `columns` of the coordinates, held within `[low, high]`: no residual says how the width goes on.
    """

    constants: Array
    columns: Indices
    low: Array
    high: Array
    rates: Array
    offsets: Array
    roots: Expansion | None
    mixture: Array
    lengthscale: float | None
    asymmetry: float


@dataclass(frozen=True, eq=False)
class WidthSearch:
    """`residuals` are standardised. `relevance` says how quickly the mean varies along each input."""

    coordinates: Array
    residuals: Array
    relevance: Array
    level: float
    b: float
    outside: float

    def run(self, lengthscale: float | None, floor: float | None, asymmetry: float | None) -> Widths:
        """Choose whatever is given as None."""
        weights, floor = self._weights(), floor or FLOOR
        columns = np.flatnonzero(weights)
        used = self.coordinates[:, columns]
        low, high, rates = used.min(axis=0), used.max(axis=0), weights[columns] / used.std(axis=0)
        lengthscale = (lengthscale or LENGTHSCALE) if len(columns) and self.residuals.any() else None

        sides = np.array([self.residuals < 0, self.residuals > 0])
        asymmetry = self._skew() if asymmetry is None else asymmetry
        asymmetry *= bool(sides.sum(axis=1).min() >= _MIN_RUNS_A_SIDE)
        uses = np.vstack([np.ones(len(used), bool), *(sides if asymmetry else ())])  # the shared f, then each side's
        if lengthscale is None:
            offsets, roots, squares = np.empty(0), None, np.ones(uses.shape)
        else:
            features = ShrunkFeatures.build(snapped((used - low) * rates) / lengthscale, self.residuals)
            factors = fit_squares(features.values, self.residuals, uses, self.b, self.outside)
            offsets, roots = features.roots(factors.reshape(-1, factors.shape[-1]).T)
            squares = ((factors @ features.values.T) ** 2).sum(axis=1) + floor
        shares = np.ones((2, 1))
        if asymmetry:
            gains = np.array(
                [self._gain(scores[use]) for scores, use in zip(self.residuals**2 / squares, uses, strict=True)]
            )
            shares = np.column_stack([np.full(2, 1 - asymmetry), asymmetry * np.diag(gains[1:] / gains[0])])
        return Widths(
            constants=shares.sum(axis=1) * (floor if roots else 1.0),
            columns=columns,
            low=low,
            high=high,
            rates=rates / (lengthscale or 1.0),
            offsets=offsets,
            roots=roots,
            mixture=np.repeat(shares, RANK if roots else 0, axis=1),
            lengthscale=lengthscale,
            asymmetry=asymmetry,
        )

    def _weights(self) -> Array:
        """Residuals change in size where the mean varies, and along any coordinate that a test singles out."""
        squares = np.append(self.relevance**2 / (self.relevance @ self.relevance or 1.0), [0.0, 0.0])
        squares += _WEIGHT_PER_UNIT * np.maximum(
            dependence(self.coordinates, np.abs(self.residuals)) - _CRITICAL_VALUE, 0
        )
        squares *= varies(self.coordinates)
        squares *= squares > _MIN_WEIGHT * squares.max()
        return np.sqrt(squares / (squares.sum() or 1.0))

    def _skew(self) -> float:
        """Return the share of the difference between the two tails that chance does not explain (James and Stein)."""
        tails = np.sign(self.residuals) * np.clip(np.abs(self.residuals) - 0.7, 0, 2)
        return max(float(1 - _CRITICAL_SKEW**2 * (tails @ tails + 1e-30) / (tails.sum() ** 2 + 1e-30)), 0.0)

    def _gain(self, squared_scores: Array) -> float:
        """Return the factor on the squared widths that holds the level's share of these runs, smoothed."""
        levels = 1 - np.minimum((1 - self.level) * np.linspace(0.5, 1.5, 5), 1)
        return float(np.quantile(squared_scores, levels).mean()) + 1e-6
