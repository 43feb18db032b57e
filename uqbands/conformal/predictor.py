"""The one predictor: every front end, study and plot asks it for means, bounds, quantiles and derivatives."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uqbands.data.table import Table
from uqbands.numerics import derivatives
from uqbands.numerics.arrays import Array, Mask, in_blocks
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals, OneByOne

from .band import Band
from .bounds import Active, edge, edge_gradient
from .gaps import Gaps
from .promise import LOWER, SIDES, UPPER, Promise
from .ranks import first_reaching

Curve = Callable[[Array], Array]
Formula = Callable[[Curve, Array, Array], Array]  # of a derivative, from a curve, a point and the inputs' ranges

_POINTS_AT_ONCE = 8192
_ATOMS_AT_ONCE = 2**20


class ExtrapolationWarning(UserWarning):
    """Some points lie far outside the design, or have an infinite bound."""


class Predictor:
    """A band under one promise, which it refuses if the band cannot keep it. Points are (points, inputs) arrays."""

    def __init__(self, band: Band, promise: Promise) -> None:
        self.band, self.promise, self.design = band, promise, band.design
        plan, self.rule = band.plan, promise.rule(len(band.outputs))
        if promise.needs_split and not plan.calibration.holds_runs_out:
            raise ValueError(f"{promise.needs_split} is exact for a split only: fit again with calibration=Split()")
        promise.require(band.scored.group_count, len(band.outputs), band.design.why_fewer())
        self.sides = SIDES[promise.side]
        scores = np.array([output.scores[list(self.sides)].max(axis=0) for output in band.outputs])
        self.rankings = self.rule.rankings(band.scored, scores)
        self._bounds = [
            plan.calibration.bounds(stack, plan.scoring_folds, own, self.rankings)
            for stack, own in zip(band.stacks, scores, strict=True)
        ]
        each = 1 - (1 - promise.level) / (len(band.outputs) if promise.simultaneous else 1)
        self.gaps = [self._gaps_of(output, np.array([each])) for output in range(len(band.outputs))]
        self._ranges = np.ptp(band.design.x, axis=0)
        self._other: Predictor | None = None
        self._stack_has_mean = plan.calibration.holds_runs_out and band.recipe.method.is_centred
        self._is_compiled = not any(isinstance(stack, OneByOne) for stack in band.stacks)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.band, self.promise)

    def at(self, level: float | None) -> "Predictor":
        """Return the predictor of another level. The last is kept, since loops ask for it point by point."""
        if level is None:
            return self
        promise, other = replace(self.promise, level=level), self._other
        if other is None or other.promise != promise:
            other = self._other = Predictor(self.band, promise)
        return other

    def _gaps_of(self, output: int, coverages: Array) -> Gaps | None:
        if (errors := self.band.outputs[output].level_errors) is None:
            return None
        y = self.design.y[:, output]
        usual = np.abs(y[self.band.plan.calibrating] - self.band.held_out[output][0])
        return Gaps.of(self.design, y, errors, usual, coverages)

    def _blockwise(self, function: Curve, x: Array, rows: int = _POINTS_AT_ONCE) -> Array:
        """A compiled model uses no BLAS for one point, and the thread limit would cost more than the point does."""
        if len(x) == 1 and self._is_compiled:
            return function(x)
        with one_blas_thread():
            return in_blocks(function, x, rows)

    def points(self, data: Any) -> Table:
        """Return the user's points, checked and with the design's columns."""
        return self.design.matched(data, "the sample of points").finite()

    def mean(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """Return (points, outputs)."""
        chosen = self.band.outputs if outputs is None else [self.band.outputs[output] for output in outputs]
        return self._blockwise(lambda block: np.array([own.final.predict(block) for own in chosen]), x).T

    def intervals(self, x: Array, output: int) -> Intervals:
        """Return the nested intervals of the model that gives the mean. No calibration score is in them."""
        if self.band.plan.calibration.holds_runs_out:  # its stack holds the factor already
            stack = self.band.stacks[output]
            return Intervals._make(self._blockwise(lambda block: stack.intervals(block).table()[:, 0], x))
        model = self.band.outputs[output].final
        return Intervals._make(self._blockwise(lambda block: model.intervals(block).table(), x))

    def bound(self, x: Array, side: int) -> Array:
        """Return one side: (points, outputs)."""
        outputs = range(len(self._bounds))
        return self._blockwise(lambda block: np.array([self._edges(block, own, (side,))[0] for own in outputs]), x).T

    def smooth_bound(self, x: Array, side: int, output: int) -> Array:
        """Return one side of one output, with the kinks of CV+ rounded."""

        def rounded(block: Array) -> Array:
            mean = self.band.outputs[output].final.predict(block)
            return self._around(mean, block, output, side, self._bounds[output].smooth_edge(block, side))

        return self._blockwise(rounded, x, max(_ATOMS_AT_ONCE // len(self.band.plan.scored), 1))

    def smooth_derivatives(self, formula: Formula, point: Array, side: int) -> Array:
        """Apply `derivatives.gradient` or `derivatives.hessian`. The outputs lie along the last axis."""
        self._require_derivatives()
        curves = (partial(self.smooth_bound, side=side, output=output) for output in range(len(self._bounds)))
        return np.stack([formula(curve, point, self._ranges) for curve in curves], axis=-1)

    def bounds(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """Return (2 sides, points, outputs). The side that a one-sided promise leaves open is infinite."""
        chosen = range(len(self._bounds)) if outputs is None else outputs
        values = np.empty((2, len(x), len(chosen)))
        values[LOWER], values[UPPER] = -np.inf, np.inf
        found = self._blockwise(lambda block: np.array([self._edges(block, own, self.sides) for own in chosen]), x)
        values[list(self.sides)] = found.transpose(1, 2, 0)
        return values

    def _edges(self, x: Array, output: int, sides: tuple[int, ...]) -> list[Array]:
        intervals = self.band.stacks[output].intervals(x)
        mean = intervals.low[0] if self._stack_has_mean else self.band.outputs[output].final.predict(x)
        edges = self._bounds[output].edges(x, intervals, sides)
        return [self._around(mean, x, output, side, own) for side, own in zip(sides, edges, strict=True)]

    def _gaps_at(self, x: Array, output: int) -> Gaps | None:
        gaps = self.gaps[output]
        return None if gaps is None or (len(x) == 1 and gaps.is_on_levels(x[0])) else gaps

    def _around(self, mean: Array, x: Array, output: int, side: int, bound: Array) -> Array:
        """Widen a bound that would leave the mean outside, and any between a grid's levels."""
        bound = np.minimum(bound, mean) if side == LOWER else np.maximum(bound, mean)
        if (gaps := self._gaps_at(x, output)) is None:
            return bound
        between, (reach,) = gaps.widened(x, np.abs(bound - mean))
        return np.where(between & np.isfinite(bound), mean - reach if side == LOWER else mean + reach, bound)

    def gradient(self, point: Array, side: int | None = None) -> Array:
        """Return (inputs, outputs), for one side's bound or else for the mean."""
        return np.array([self._gradient(point, output, side) for output in range(len(self._bounds))]).T

    def hessian(self, point: Array, side: int | None = None) -> Array:
        """Return (inputs, inputs, outputs)."""
        each = [self._differences(derivatives.hessian, point, output, side) for output in range(len(self._bounds))]
        return np.stack(each, axis=-1)

    def _require_derivatives(self) -> None:
        if not (method := self.band.recipe.method).differentiable:
            raise ValueError(f"{type(method).__name__}'s trees are piecewise constant, and have no useful derivatives")

    def _active(self, point: Array, output: int, side: int | None) -> Active | None:
        """Return None where the function is the mean, as a bound is where it would leave the mean outside."""
        if side is None:
            return None
        active = self._bounds[output].active(point[None], side)
        mean = self.band.outputs[output].final.predict(point[None])
        return None if (edge(active.intervals, side, active.t) > mean[0]) == (side == LOWER) else active

    def _gradient(self, point: Array, output: int, side: int | None) -> Array:
        """Use the method's own formulas where it has them."""
        final, gradient = self.band.outputs[output].final, None
        if hasattr(final, "mean_gradient") and (side is None or self._gaps_at(point[None], output) is None):
            if side is None or (active := self._active(point, output, side)) is None:
                gradient = final.mean_gradient(point)
            elif (gradients := self.band.stacks[output].gradients(point, active.fold)) is not None:
                gradient = edge_gradient(active, side, gradients)
        return self._differences(derivatives.gradient, point, output, side) if gradient is None else gradient

    def _differences(self, formula: Formula, point: Array, output: int, side: int | None) -> Array:
        """Apply a formula to the smooth function that a bound follows at a point, between switches of fold or score."""
        self._require_derivatives()
        own, active = self.band.outputs[output], self._active(point, output, side)

        def piece(x: Array) -> Array:
            if side is None:
                return own.final.predict(x)
            values = (
                own.final.predict(x) if active is None else edge(own.models[active.fold].intervals(x), side, active.t)
            )
            return values if self.gaps[output] is None else self._around(own.final.predict(x), x, output, side, values)

        with one_blas_thread():
            return formula(piece, point, self._ranges)

    def _atoms(self, x: Array, output: int) -> Array:
        """Return (points, scored runs): the values that put each run's own error at each point."""
        (below, above), folds = self.band.outputs[output].scores, self.band.plan.scoring_folds
        intervals = Intervals._make(own.T.take(folds, axis=1) for own in self.band.stacks[output].intervals(x))
        return np.where(below > above, intervals.lower(below), intervals.upper(above))

    def distribution(self, point: Array, output: int) -> tuple[Array, Array]:
        """Return the rising atoms of the conformal predictive distribution at one point, and their probabilities."""
        x, weights = point[None, :], self.rule.weightings(self.band.scored)[0]
        atoms = self._atoms(x, output)[0]
        order = np.argsort(atoms)
        order = order[weights[order] > 0]
        weights = weights[order] / weights.sum()
        return self._spread(atoms[order, None], np.cumsum(weights) - weights / 2, x, output)[:, 0], weights

    def quantiles(self, x: Array, output: int, levels: Array) -> Array:
        """Return (levels, points): each the atom of rank `level·(n + 1)`, rounded away from the median."""
        weightings, count = self.rule.weightings(self.band.scored), self.band.scored.group_count
        tails = np.minimum(np.maximum(levels, 1 - levels) * (count + 1) / count, 1)

        def block_quantiles(block: Array) -> Array:
            atoms = self._atoms(block, output)
            found = [_weighted_quantiles(atoms, weights / weights.sum(), levels, tails) for weights in weightings]
            return np.where(levels[:, None] >= 0.5, np.max(found, axis=0), np.min(found, axis=0))

        values = self._blockwise(block_quantiles, x, max(_ATOMS_AT_ONCE // len(weightings[0]), 1))
        return self._spread(values, levels, x, output)

    def _spread(self, quantiles: Array, levels: Array, x: Array, output: int) -> Array:
        """Move (levels, points) apart between a grid's levels, as the band of each central coverage is."""
        if (gaps := self._gaps_of(output, np.abs(2 * levels - 1))) is None:
            return quantiles
        mean, signs = self.mean(x, [output])[:, 0], np.sign(levels - 0.5)[:, None]
        distances = np.maximum(signs * (quantiles - mean), 0)
        between, reaches = gaps.widened(x, distances)
        moved = quantiles + signs * (reaches - distances) * between
        moved[np.argsort(levels)] = np.sort(moved, axis=0)
        return moved

    def outside(self, x: Array) -> Mask:
        return self.design.outside(x)


def _weighted_quantiles(atoms: Array, weights: Array, levels: Array, tails: Array) -> Array:
    rows, last = np.arange(len(atoms)), len(weights) - 1
    ordered = weights[np.argsort(atoms, axis=1)] if np.ptp(weights) else weights
    atoms, rising, falling = np.sort(atoms, axis=1), np.cumsum(ordered, -1), np.cumsum(ordered[..., ::-1], -1)
    places = [
        first_reaching(rising, tail) if level >= 0.5 else last - first_reaching(falling, tail)
        for level, tail in zip(levels, tails, strict=True)
    ]
    return np.array([atoms[rows, np.clip(place, 0, last)] for place in places])


class DomainWatch:
    """Counts the points outside a band's domain, over one table or many, and warns of them once."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._count, self._first, self._has_warned = predictor, 0, "", False

    def check(self, points: Table) -> None:
        if not self._has_warned and (outside := self._predictor.outside(points.values)).any():
            self._count += int(outside.sum())
            self._first = self._first or points.name_rows(outside)

    def warn(self) -> None:
        if self._count and not self._has_warned:
            self._has_warned = True
            message = f"{self._count:,} point(s) lie far outside the design, where the band promises nothing"
            warnings.warn(f"{message}: {self._first}", ExtrapolationWarning, stacklevel=3)
