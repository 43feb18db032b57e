"""Lower and upper widths for standardised residuals, by soft-margin kSoS and cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.scaling import snapped
from uqbands.numerics.scoring import scaled_interval_scores

from .features import Expansion, Features
from .influence import influence
from .quantile import fit_squares
from .solution import compressed

LENGTHSCALES = (8.0, 4.0, 2.0, 1.0, 0.5)  # long to short, on standardised coordinates
FLOORS = (0.03, 0.1, 0.3, 1.0)
ASYMMETRIES = (0.0, 0.25, 0.5, 0.75, 1.0)
FOLDS = 4
SIGNIFICANCE = 0.02  # strict, since every coordinate is tested
RANK = 30  # features of f: a few hundred residuals support no more. Past `LARGE` runs it has three times as many
LARGE = 2000


@dataclass(frozen=True, eq=False)
class Widths:
    """The squared widths below and above are `constants + mixture @ roots(z)²`, at `z = (c − low)·rates`.

    Here c is some `columns` of the coordinates, held within `[low, high]`: away from the runs a kernel expansion dies
    out, and the band must not shrink there.
    """

    constants: Array
    columns: Indices
    low: Array
    high: Array
    rates: Array
    roots: Expansion | None
    mixture: Array
    lengthscale: float | None
    asymmetry: float


class _Shape(NamedTuple):
    """An average of kSoS fits: its factor on the features, and each run's value from fits that left it out."""

    factor: Array
    held_out: Array


class _Choice(NamedTuple):
    score: float
    lengthscale: float | None
    features: Features | None
    shape: _Shape
    floor: float


@dataclass(frozen=True, eq=False)
class WidthSearch:
    """`residuals` are standardised; `costs` turn each into the output's units, where the band is judged."""

    coordinates: Array
    residuals: Array
    costs: Array
    order: Indices  # each run's place in a random order of the groups
    level: float
    b: float
    outside: float

    def run(self, lengthscale: float | None, floor: float | None, asymmetry: float | None) -> Widths:
        """Choose whatever is given as None."""
        weights = influence(self.coordinates, np.abs(self.residuals), SIGNIFICANCE)
        if lengthscale is not None and not weights.any():
            weights = (np.ptp(self.coordinates, axis=0) > 0).astype(float)
        columns = np.flatnonzero(weights)
        used = self.coordinates[:, columns]
        low, high = used.min(axis=0), used.max(axis=0)
        rates = weights[columns] / (np.linalg.norm(weights) * used.std(axis=0))

        choice = self._choose_shape(snapped((used - low) * rates), lengthscale, floor)
        asymmetry, sides, gains = self._choose_sides(choice, asymmetry)
        shares = np.column_stack([np.full(2, 1 - asymmetry), asymmetry * np.diag(gains)])
        factors = [choice.shape.factor, *(side.factor if asymmetry else side.factor[:, :0] for side in sides)]
        roots = None if choice.features is None else choice.features.expansion(np.hstack(factors))
        mixture = np.repeat(shares, [factor.shape[1] for factor in factors], axis=1)
        constants, rates = choice.floor * shares.sum(axis=1), rates / (choice.lengthscale or 1.0)
        return Widths(constants, columns, low, high, rates, roots, mixture, choice.lengthscale, asymmetry)

    def _choose_shape(self, z: Array, lengthscale: float | None, floor: float | None) -> _Choice:
        """Choose the width that both sides share, with "no f" among the candidates."""
        count = len(z)
        flat = _Choice(
            self._scores(np.ones((1, 1, count)))[0], None, None, _Shape(np.empty((0, 0)), np.zeros(count)), 1.0
        )
        if not z.shape[1]:
            return flat
        choices, previous = [] if lengthscale else [flat], np.inf
        for scale in (lengthscale,) if lengthscale else LENGTHSCALES:
            features = Features.build(z / scale, 1e-4, RANK if count < LARGE else 3 * RANK)
            (shape,) = self._fit(features, np.ones((1, count), bool))
            lifts = (floor,) if floor else FLOORS
            score, lift = min(
                zip(self._scores((shape.held_out + np.array(lifts)[:, None])[:, None]), lifts, strict=True)
            )
            if score > previous:
                break  # shorter lengthscales would only memorise the residuals
            choices.append(_Choice(score, scale, features, shape, lift))
            previous = score
        return min(choices, key=lambda choice: choice.score)

    def _choose_sides(self, choice: _Choice, asymmetry: float | None) -> tuple[float, list[_Shape], Array]:
        """Fit each side to its own residuals, and choose how far to go from the shared width toward those."""
        sides = np.array([self.residuals < 0, self.residuals > 0])
        if asymmetry == 0 or sides.sum(axis=1).min() < 2 * FOLDS:
            return 0.0, [choice.shape] * 2, np.ones(2)
        shapes = [choice.shape] * 2 if choice.features is None else self._fit(choice.features, sides)
        shared, own = choice.shape.held_out + choice.floor, np.array([s.held_out for s in shapes]) + choice.floor
        squares = self.residuals**2
        gains = np.array([self._gain((squares / widths)[side]) for widths, side in zip(own, sides, strict=True)])
        gains /= self._gain(squares / shared)
        if asymmetry is None:
            shares = np.array(ASYMMETRIES)[:, None, None]
            asymmetry = ASYMMETRIES[np.argmin(self._scores((1 - shares) * shared + shares * gains[:, None] * own))]
        return asymmetry, shapes, gains

    def _fit(self, features: Features, subsets: Mask) -> list[_Shape]:
        """Fit f to each subset of the runs, (subsets, runs), once without each fold."""
        folds, runs = self.order % FOLDS, np.arange(len(self.order))
        uses = subsets[:, None] & (folds != np.arange(FOLDS)[:, None])
        factors = fit_squares(features.values, self.residuals, uses.reshape(-1, len(runs)), self.b, self.outside)
        shapes = []
        for own in np.split(factors, len(subsets)):
            held_out = ((own @ features.values.T) ** 2).sum(axis=1)[folds, runs]
            shapes.append(_Shape(compressed(own.reshape(-1, own.shape[-1]).T / np.sqrt(FOLDS), 1e-3), held_out))
        return shapes

    def _gain(self, squared_scores: Array) -> float:
        """Return the factor on the squared widths that holds the level's share of these runs, smoothed."""
        tail = 1 - np.minimum((1 - self.level) * np.linspace(0.5, 1.5, 5), 1)
        return (
            float(
                np.interp(
                    tail * (len(squared_scores) - 1), np.arange(len(squared_scores)), np.sort(squared_scores)
                ).mean()
            )
            + 1e-6
        )

    def _scores(self, squared_widths: Array) -> Array:
        """Return the interval score of each band, (bands, 1 or 2 sides, runs), once scaled to cover the level."""
        widths = np.sqrt(squared_widths)
        return scaled_interval_scores(
            self.costs * self.residuals, self.costs * widths[:, 0], self.costs * widths[:, -1], self.level
        )
