"""A calibrated band: every output's fitted families and scores, from which any promise is met without a refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqbands.data.design import Design, one_of_each
from uqbands.numerics.arrays import Array, Indices, in_blocks
from uqbands.protocols import Model, Recipe
from uqbands.storable import storable

from .bounds import Bounds, CVPlusBounds, SplitBounds
from .plans import Plan
from .promise import LOWER, SIDES, UPPER, Promise
from .ranks import conformal_mass, first_reaching, simultaneous_rank


@storable("output-band")
@dataclass(frozen=True, eq=False)
class OutputBand:
    """One family a fold and, under CV+, a last one fitted on all runs. `scores` is (2 sides, calibration runs)."""

    families: tuple[Model, ...]
    scores: Array

    @property
    def centre(self) -> Model:
        return self.families[-1]


@storable("band")
@dataclass(frozen=True, eq=False)
class Band:
    design: Design
    plan: Plan
    recipe: Recipe
    outputs: tuple[OutputBand, ...]

    @cached_property
    def calibration_groups(self) -> Indices:
        return np.unique(self.design.groups[self.plan.calibrating], return_inverse=True)[1]

    @cached_property
    def group_count(self) -> int:
        return int(self.calibration_groups.max()) + 1

    @cached_property
    def run_weights(self) -> Array:
        """Each group of calibration runs weighs 1."""
        return 1 / np.bincount(self.calibration_groups)[self.calibration_groups]

    def weights(self, promise: Promise) -> Array:
        if promise.confidence is not None:  # the Beta law needs independent scores
            weights = np.zeros(len(self.run_weights))
            weights[one_of_each(self.calibration_groups, self.recipe.seed)] = 1
            return weights
        if promise.service is not None:
            return self.run_weights * promise.service(self.design.x[self.plan.calibrating])
        return self.run_weights

    def predict(self, x: Array) -> Array:
        """Return (points, outputs)."""
        return np.array([output.centre.predict(x) for output in self.outputs]).T

    def evaluate(self, x: Array, promise: Promise, outputs: Sequence[int] | None = None) -> Array:
        """Return (2 sides, points, outputs). The side that a one-sided promise leaves open is infinite."""
        bounds, sides = self.bounds(promise), SIDES[promise.side]
        chosen = bounds if outputs is None else [bounds[output] for output in outputs]
        values = np.empty((2, len(x), len(chosen)))
        values[LOWER], values[UPPER] = -np.inf, np.inf
        for place, own in enumerate(chosen):
            values[list(sides), :, place] = own(x, sides)
        return values

    @cached_property
    def _recent_bounds(self) -> dict[Promise, list[Bounds]]:
        return {}

    def bounds(self, promise: Promise) -> list[Bounds]:
        """Return each output's bounds. The last promise's are kept, since loops ask for them point by point."""
        if (bounds := self._recent_bounds.get(promise)) is None:
            self._recent_bounds.clear()
            bounds = self._recent_bounds[promise] = self._make_bounds(promise)
        return bounds

    def _make_bounds(self, promise: Promise) -> list[Bounds]:
        if promise.needs_split and self.plan.fold_count > 1:
            raise ValueError(f"{promise.needs_split} is exact for a split only: fit again with calibration=Split()")
        promise.require(self.group_count, len(self.outputs))
        scores = np.array([output.scores[list(SIDES[promise.side])].max(axis=0) for output in self.outputs])
        folds = self.plan.folds[self.plan.calibrating]
        weights, mass = self.weights(promise), self._mass(promise, scores)
        if self.plan.fold_count == 1:
            return [
                SplitBounds(output.centre, output.families, folds, own, weights, mass, promise.service)
                for output, own in zip(self.outputs, scores, strict=True)
            ]
        return [
            CVPlusBounds(output.centre, output.families[:-1], folds, own, weights, mass)
            for output, own in zip(self.outputs, scores, strict=True)
        ]

    def shares_ranks(self, promise: Promise) -> bool:
        """Tell whether the outputs' dependence is used, which takes equal weights; if not, Bonferroni's rule is."""
        return promise.simultaneous and not promise.needs_split and self.group_count == len(self.run_weights)

    def _mass(self, promise: Promise, scores: Array) -> float:
        level, confidence = promise.per_output(len(self.outputs))
        if promise.service is not None:
            return float(level)
        if self.shares_ranks(promise):
            return simultaneous_rank(scores, promise.per_output(1)[0])
        return float(conformal_mass(level, self.group_count, confidence))

    def predictive_atoms(self, x: Array, output: int) -> Array:
        """Return (points, calibration runs): the values that put each run's own error at each point."""
        band, folds = self.outputs[output], self.plan.folds[self.plan.calibrating]
        atoms = np.empty((len(folds), len(x)))
        for fold in range(self.plan.fold_count):
            intervals, (below, above) = band.families[fold].intervals(x), band.scores[:, folds == fold, None]
            atoms[folds == fold] = np.where(below > above, intervals.lower(below), intervals.upper(above))
        return np.ascontiguousarray(atoms.T)

    def predictive_weights(self, promise: Promise) -> Array:
        weights = self.weights(replace(promise, confidence=None))
        return weights / weights.sum()

    def quantiles(self, x: Array, output: int, levels: Array, promise: Promise) -> Array:
        """Return (levels, points): each the atom of rank `level·(n + 1)`, rounded away from the median."""
        weights, count = self.predictive_weights(promise), self.group_count
        tails = np.minimum(np.maximum(levels, 1 - levels) * (count + 1) / count, 1)

        def block_quantiles(block: Array) -> Array:
            atoms, rows = self.predictive_atoms(block, output), np.arange(len(block))
            order = np.argsort(atoms, axis=1) if np.ptp(weights) else None
            atoms.sort(axis=1)
            sorted_weights = weights if order is None else weights[order]
            rising, falling = np.cumsum(sorted_weights, axis=-1), np.cumsum(sorted_weights[..., ::-1], axis=-1)
            places = [
                first_reaching(rising, tail) if level >= 0.5 else len(weights) - 1 - first_reaching(falling, tail)
                for level, tail in zip(levels, tails, strict=True)
            ]
            return np.array([atoms[rows, np.clip(place, 0, len(weights) - 1)] for place in places])

        return in_blocks(block_quantiles, x, max(2**20 // len(weights), 1))
