"""Lower and upper widths for standardised residuals, by soft-margin kSoS and cross-validation."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from uqbands.metrics import interval_score
from uqbands.metrics.dependence import influence
from uqbands.numerics.arrays import Array, Indices, clamp
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scaling import snapped
from uqbands.storable import storable

from .features import Expansion, Features
from .solution import compressed
from .solvers.newton import solve_newton
from .solvers.problem import Problem

LENGTHSCALES = (8.0, 4.0, 2.0, 1.0, 0.5)  # long to short, on standardised coordinates
FLOORS = (0.03, 0.1, 0.3, 1.0)
ASYMMETRIES = (0.0, 0.25, 0.5, 0.75, 1.0)
FOLDS = 4
BAG_ROWS = 600  # a solve's cost is cubic in its rows, so a large design averages many solves
MOST_BAGS = 24
TOLERANCE = 0.01
SIGNIFICANCE = 0.02
RANK = 30  # features of f, and three times as many past `LARGE` runs
LARGE = 2000


@storable("ksos-widths")
@dataclass(frozen=True, eq=False)
class Widths:
    """`constants + mixture @ f(z)` are the squared widths below and above, where f is a vector of squared functions."""

    constants: Array
    columns: Indices
    low: Array
    high: Array
    rates: Array
    roots: Expansion | None
    mixture: Array
    lengthscale: float | None
    asymmetry: float

    def __call__(self, coordinates: Array) -> Array:
        """Return (2, points)."""
        if self.roots is None:
            return np.sqrt(self.constants)[:, None]
        # Away from the runs a kernel expansion dies out, and the band must not shrink there.
        z = clamp(coordinates.take(self.columns, axis=1), self.low, self.high)
        return np.sqrt(self.constants[:, None] + self.mixture @ self.roots((z - self.low) * self.rates).T ** 2)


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
        flat = _Choice(self._score(np.ones(count)), None, None, _Shape(np.empty((0, 0)), np.zeros(count)), 1.0)
        if not z.shape[1]:
            return flat
        choices, previous = [] if lengthscale else [flat], np.inf
        for scale in (lengthscale,) if lengthscale else LENGTHSCALES:
            features = Features.build(z / scale, 1e-4, RANK if count < LARGE else 3 * RANK)
            shape = self._fit(features, np.arange(count))
            score, lift = min((self._score(shape.held_out + lift), lift) for lift in ((floor,) if floor else FLOORS))
            if score > previous:
                break  # shorter lengthscales would only memorise the residuals
            choices.append(_Choice(score, scale, features, shape, lift))
            previous = score
        return min(choices, key=lambda choice: choice.score)

    def _choose_sides(self, choice: _Choice, asymmetry: float | None) -> tuple[float, list[_Shape], Array]:
        """Fit each side to its own residuals, and choose how far to go from the shared width toward those."""
        sides = [np.flatnonzero(self.residuals < 0), np.flatnonzero(self.residuals > 0)]
        if asymmetry == 0 or min(map(len, sides)) < 2 * FOLDS:
            return 0.0, [choice.shape] * 2, np.ones(2)
        shapes = [choice.shape if choice.features is None else self._fit(choice.features, side) for side in sides]
        shared, own = choice.shape.held_out + choice.floor, np.array([s.held_out for s in shapes]) + choice.floor
        gains = np.array([self._gain(*pair) for pair in zip(own, sides, strict=True)])
        gains /= self._gain(shared, np.arange(len(shared)))
        if asymmetry is None:
            asymmetry = min(ASYMMETRIES, key=lambda a: self._score((1 - a) * shared + a * gains[:, None] * own))
        return asymmetry, shapes, gains

    def _fit(self, features: Features, runs: Indices) -> _Shape:
        folds, bags = self.order % FOLDS, []
        for fold in range(FOLDS):
            rows = np.random.default_rng(fold).permutation(runs[folds[runs] != fold])
            parts = np.array_split(rows, max(ceil(len(rows) / BAG_ROWS), 1))
            bags += [(fold, part) for part in parts[: MOST_BAGS // FOLDS]]

        def solve(rows: Indices) -> Array:
            cap = self.b / (self.outside * max(len(rows), 1))
            return solve_newton(
                Problem(features.rows(rows), self.residuals[rows], self.b, cap=cap), TOLERANCE
            ).primal.factor

        factors, held_out = map_tasks(solve, [rows for _, rows in bags], "Fitting widths"), np.empty(len(folds))
        for fold in range(FOLDS):
            own = [factor for (left_out, _), factor in zip(bags, factors, strict=True) if left_out == fold]
            held_out[folds == fold] = ((features.values[folds == fold] @ np.hstack(own)) ** 2).sum(axis=1) / len(own)
        return _Shape(compressed(np.hstack(factors) / np.sqrt(len(factors)), 1e-3), held_out)

    def _gain(self, squared_widths: Array, runs: Indices) -> float:
        """Return the factor on these squared widths that holds the level's share of `runs`, smoothed."""
        tail = 1 - np.minimum((1 - self.level) * np.linspace(0.5, 1.5, 5), 1)
        return float(np.quantile(self.residuals[runs] ** 2 / squared_widths[runs], tail).mean()) + 1e-6

    def _score(self, squared_widths: Array) -> float:
        """Return the interval score of these widths, one row a side or one for both, once scaled to cover the level."""
        below, above = np.broadcast_to(np.sqrt(squared_widths), (2, len(self.residuals)))
        t = np.quantile(np.maximum(-self.residuals / below, self.residuals / above), self.level)
        return interval_score(self.costs * self.residuals, -t * self.costs * below, t * self.costs * above, self.level)
