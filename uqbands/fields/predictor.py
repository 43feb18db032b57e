"""A calibrated band on a field. Its ranks, its CV+ and its guarantee are those of a band on one output.

A curve's score is its largest error in widths, so the bounds of each cell at those scores hold the whole curve.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.promise import LOWER, UPPER, Promise
from uqbands.conformal.ranks import weighted_quantiles
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals

from .curves import check_size
from .method import Modes
from .stack import FieldStack

_POINTS_AT_ONCE = 2048
_OUTWARD = {LOWER: -1, UPPER: 1}


class FieldPredictor:
    """The promise is `simultaneous` unless the band is pointwise. Fields are (points, nodes, components)."""

    def __init__(self, band: Band, promise: Promise, stacks: tuple[FieldStack, FieldStack] | None = None) -> None:
        method = band.recipe.method
        assert isinstance(method, Modes)
        self.band, self.promise, self.design, self.curves = band, promise, band.design, method.curves
        self.scalar = Predictor(band, promise)  # of the scores: it evaluates nothing here
        models: Any = band.outputs[0].models
        self._method, self._models = method, models
        self._stacks = stacks or (method.stack(band.plan.fold_models(models)), method.stack(models[-1:]))

    def under(self, **changes: Any) -> FieldPredictor:
        promise = replace(self.promise, **changes)
        return self if promise == self.promise else FieldPredictor(self.band, promise, self._stacks)

    def at(self, level: float | None) -> FieldPredictor:
        return self if level is None else self.under(level=level)

    def _shaped(self, values: Array) -> Array:
        shaped = values.reshape(*values.shape[:-1], *self.curves.shape)
        return shaped.clip(*self.curves.limits, out=shaped)

    @one_blas_thread()
    def mean(self, x: Array) -> Array:
        check_size(len(x), self.curves.values.shape[1], "points")
        return self._shaped(self._stacks[1].means(self.design.features(x, 0)))

    @one_blas_thread()
    def means_at_runs(self) -> Array:
        """Return the mean at each run: by the model that never saw it, if it calibrates."""
        folds, means = self.band.plan.folds, np.empty((len(self.design.x), self.curves.values.shape[1]))
        for fold in np.unique(folds):  # a run that only trains has the fold −1, and so the last model
            features = self.design.features(self.design.x[folds == fold], 0)
            means[folds == fold] = self._method.stack([self._models[fold]]).means(features)
        return self._shaped(means)

    @cached_property
    def _cell_scores(self) -> Array:
        """Return (scored runs, cells), for a pointwise band."""
        plan, scores = self.band.plan, np.empty((len(self.band.plan.scored), self.curves.values.shape[1]))
        for fold, model in enumerate(plan.fold_models(self._models)):
            runs = plan.scored[plan.scoring_folds == fold]
            errors = self._method.stack([model]).errors(
                self.design.features(self.design.x[runs], 0), self.design.y[runs, 0]
            )
            scores[plan.scoring_folds == fold] = np.max([_OUTWARD[side] * errors for side in self.scalar.sides], axis=0)
        return scores

    def _pointwise_edge(self, means: Array, widths: Array, cells: slice, side: int) -> Array:
        """Rank each cell's own scores."""
        folds, edges = self.band.plan.scoring_folds, np.empty(means.shape[1:])
        for point in range(len(edges)):
            atoms = (_OUTWARD[side] * means[folds, point] + self._cell_scores[:, cells] * widths[folds, point]).T
            ranked = (
                weighted_quantiles(atoms, own.weights, np.ones(1), np.array([own.mass]))
                for own in self.scalar.strata[0].rankings
            )
            edges[point] = _OUTWARD[side] * np.max(list(ranked), axis=(0, 1))
        return edges

    def _edges(self, x: Array, means: Array, widths: Array, cells: slice) -> list[Array]:
        if not self.promise.simultaneous:
            return [self._pointwise_edge(means, widths, cells, side) for side in self.scalar.sides]
        intervals = Intervals.unlimited(means.reshape(len(means), -1), widths.reshape(len(means), -1))
        edges = self.scalar.strata[0].bounds[0].edges(x, intervals, self.scalar.sides)
        return [edge.reshape(means.shape[1:]) for edge in edges]

    @one_blas_thread()
    def bounds(self, x: Array) -> Array:
        """Return the lower bound, the mean and the upper bound. The side that a promise leaves open is at its limit."""
        check_size(len(x), self.curves.values.shape[1], "points")
        values = np.empty((3, len(x), self.curves.values.shape[1]))
        values[0], values[2] = -np.inf, np.inf
        for start in range(0, len(x), _POINTS_AT_ONCE):
            features = self.design.features(x[start : start + _POINTS_AT_ONCE], 0)
            part = values[:, start : start + _POINTS_AT_ONCE]
            part[1] = self._stacks[1].means(features)
            for points, cells, means, widths in self._stacks[0].blocks(features):
                for side, edge in zip(
                    self.scalar.sides, self._edges(features[points], means, widths, cells), strict=True
                ):
                    part[2 * side, points, cells] = (np.minimum if side == LOWER else np.maximum)(
                        edge, part[1, points, cells]
                    )
            self._hold_own_runs(x[start : start + _POINTS_AT_ONCE], part)
        return self._shaped(values)

    @cached_property
    def _outlier_residuals(self) -> Array:
        runs = self.band.outputs[0].outliers.runs
        means = self._stacks[1].means(self.design.features(self.design.x[runs], 0))
        return self.curves.values[self.design.y[runs, 0].astype(np.intp)] - means

    def _hold_own_runs(self, x: Array, values: Array) -> None:
        """Widen the bounds among the `values` near outliers, and to each run's field at its own input."""
        own = self.band.own_runs[0]

        def hold(points: Indices, fields: Array) -> None:
            values[0, points], values[2, points] = (
                np.minimum(values[0, points], fields),
                np.maximum(values[2, points], fields),
            )

        if (bumps := own.bumps(x)) is not None:
            for shares, residuals in zip(bumps.T, self._outlier_residuals, strict=True):
                points = np.flatnonzero(shares)
                hold(points, values[1, points] + shares[points, None] * residuals)
        points, runs = own.coinciding(x)
        hold(points, self.curves.values[self.design.y[runs, 0].astype(np.intp)])

    def suspect_rows(self) -> Indices:
        """Also name the outliers that the mean misses by more than the other fields differ at any node."""
        numbers = self.design.y[self.band.outputs[0].outliers.runs, 0].astype(np.intp)
        if 0 < len(numbers) < len(self.curves.values):
            spreads = np.ptp(np.delete(self.curves.values, numbers, axis=0), axis=0).reshape(self.curves.shape)
            misses = np.abs(self._outlier_residuals).reshape(-1, *self.curves.shape)
            numbers = numbers[(misses > spreads.max(axis=0)).any(axis=(1, 2))]
        return self.design.table.rows[np.isin(self.design.table.y[:, 0], np.append(self._models[-1].resisted, numbers))]
