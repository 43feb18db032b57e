"""Lower and upper widths for standardised residuals, by soft-margin kSoS and cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Indices, clamp
from ..metrics.dependence import influence
from ..parallel import map_tasks
from ..storable import storable
from .features import Expansion, Features
from .newton import solve_newton
from .problem import Problem
from .solution import compressed

LENGTHSCALES = (8.0, 4.0, 2.0, 1.0, 0.5)  # long to short, on standardised coordinates
FLOORS = (0.03, 0.1, 0.3, 1.0)
ASYMMETRIES = (0.0, 0.25, 0.5, 0.75, 1.0)
FOLDS = 4
BAG_ROWS = 600  # a solve's cost is cubic in its rows, so a large design averages many solves
MOST_BAGS = 24
TOLERANCE = 0.01
CAUTION = 0.5
SIGNIFICANCE = 0.02
RANK = 30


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
    """An average of kSoS fits: its factor on the features, and its value at each run from fits that left the run out."""

    factor: Array
    held_out: Array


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
        count = len(self.residuals)
        weights = influence(self.coordinates, np.abs(self.residuals), SIGNIFICANCE)
        if lengthscale is not None and not weights.any():
            weights = (np.ptp(self.coordinates, axis=0) > 0).astype(float)
        columns = np.flatnonzero(weights)
        chosen = self.coordinates[:, columns]
        low, high = chosen.min(axis=0), chosen.max(axis=0)
        rates = weights[columns] / np.linalg.norm(weights) / chosen.std(axis=0)
        everyone = np.arange(count)

        features, shape, lift = None, _Shape(np.empty((0, 0)), np.zeros(count)), 1.0
        flat = self._losses(np.ones((2, count)))
        best = 0.0 if lengthscale is None else np.inf
        scales = () if not len(columns) else LENGTHSCALES if lengthscale is None else (lengthscale,)
        lengthscale, previous = None, np.inf
        for scale in scales:
            trial_features = Features.build((chosen - low) * rates / scale, 1e-4, RANK if count < 2000 else 3 * RANK)
            trial = self._fit(trial_features, everyone)
            floors = FLOORS if floor is None else (floor,)
            changes = [self._change(np.tile(trial.held_out + lift, (2, 1)), flat) for lift in floors]
            if min(changes) < best:
                best, lift = min(changes), floors[int(np.argmin(changes))]
                features, shape, lengthscale = trial_features, trial, scale
            elif min(changes) > previous:
                break  # shorter ones would only memorise the residuals
            previous = min(changes)

        sides = [np.flatnonzero(self.residuals < 0), np.flatnonzero(self.residuals > 0)]
        if asymmetry == 0 or min(map(len, sides)) < 2 * FOLDS:
            asymmetry, shapes, gains = 0.0, [shape, shape], np.ones(2)
        else:
            shapes = [shape if features is None else self._fit(features, side) for side in sides]
            shared = self._gain(shape.held_out + lift, everyone)
            gains = np.array([self._gain(s.held_out + lift, side) for s, side in zip(shapes, sides, strict=True)]) / shared
            if asymmetry is None:
                symmetric = np.tile(shape.held_out + lift, (2, 1))
                separate = gains[:, None] * (np.array([side.held_out for side in shapes]) + lift)
                reference = self._losses(symmetric)
                asymmetry = min(ASYMMETRIES, key=lambda a: self._change((1 - a) * symmetric + a * separate, reference))

        shares = np.column_stack([np.full(2, 1 - asymmetry), asymmetry * np.diag(gains)])
        factors = [shape.factor, *(side.factor if asymmetry else shape.factor[:, :0] for side in shapes)]
        roots = None if features is None else features.expansion(np.hstack(factors))
        mixture = np.repeat(shares, [factor.shape[1] for factor in factors], axis=1)
        rates = rates / (lengthscale or 1.0)
        return Widths(lift * shares.sum(axis=1), columns, low, high, rates, roots, mixture, lengthscale, asymmetry)

    def _fit(self, features: Features, runs: Indices) -> _Shape:
        folds = self.order % FOLDS
        bags = []
        for fold in range(FOLDS):
            rows = np.random.default_rng(fold).permutation(runs[folds[runs] != fold])
            bags += [(fold, bag) for bag in np.array_split(rows, max(-(-len(rows) // BAG_ROWS), 1))[: MOST_BAGS // FOLDS]]

        def solve(bag: tuple[int, Indices]) -> Array:
            rows = bag[1]
            if not len(rows):
                return features.values.T[:, :0]
            problem = Problem(features.rows(rows), self.residuals[rows], self.b, cap=self.b / (self.outside * len(rows)))
            return solve_newton(problem, TOLERANCE).primal.factor

        factors, held_out = map_tasks(solve, bags, "Fitting widths"), np.empty(len(folds))
        for fold in range(FOLDS):
            own = [factor for (left_out, _), factor in zip(bags, factors, strict=True) if left_out == fold]
            held_out[folds == fold] = ((features.values[folds == fold] @ np.hstack(own)) ** 2).sum(axis=1) / len(own)
        return _Shape(compressed(np.hstack(factors) / np.sqrt(len(factors)), 1e-3), held_out)

    def _gain(self, squared_widths: Array, runs: Indices) -> float:
        """Return the factor on these squared widths that holds the level's share of `runs`, from their tail."""
        ratios = self.residuals[runs] ** 2 / squared_widths[runs]
        miss = 1 - self.level
        tail = np.quantile(ratios, 1 - np.clip(miss * np.array([0.5, 0.75, 1, 1.25, 1.5]), 0, 1))
        return float(tail.mean()) + 1e-6

    def _losses(self, squared_widths: Array) -> Array:
        """Return each run's interval score, once the widths are scaled to cover the level."""
        widths = np.sqrt(squared_widths)
        own = np.where(self.residuals < 0, widths[0], widths[1])
        t = np.quantile(np.abs(self.residuals) / own, self.level)
        miss = np.maximum(np.abs(self.residuals) - t * own, 0)
        return self.costs * (t * widths.sum(axis=0) + 2 / (1 - self.level) * miss)

    def _change(self, squared_widths: Array, reference: Array) -> float:
        """Return a pessimistic estimate of the change in score, so that chance alone seldom buys a richer band."""
        differences = self._losses(squared_widths) - reference
        return float(differences.mean() + CAUTION * differences.std() / np.sqrt(self.order.max() + 1))
