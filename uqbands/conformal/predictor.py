"""The one predictor: every front end, study and plot asks it for means, bounds, quantiles and derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uqbands.data.design import Design
from uqbands.data.outputs import check_field_size
from uqbands.data.runs import Outcome
from uqbands.data.table import Table
from uqbands.front_end import option
from uqbands.numerics import derivatives
from uqbands.numerics.arrays import Array, Mask, in_blocks
from uqbands.numerics.parallel import map_threads, one_blas_thread
from uqbands.protocols import Intervals, OneByOne

from .band import Band
from .blocks import POINTS_AT_ONCE
from .bounds import Active, Bounds, edge, edge_gradient
from .gaps import GridWidening
from .ranking.promise import LOWER, OUTERMOST, OUTWARD, SIDES, Promise
from .strata import StratifiedBounds, Stratum, parts, sorter_of

Curve = Callable[[Array], Array]
Formula = Callable[[Curve, Array, Array], Array]  # of a derivative, from a curve, a point and the inputs' ranges

ATOMS_AT_ONCE = 2**20
_POINTS_A_TASK = 1024


def promise_so_far(promise: Promise, design: Design) -> Promise:
    """While a study has proven nothing, its band only aims at its level."""
    return replace(promise, confidence=None, by=None) if design.pattern.flaw == "pending" else promise


class Predictor:
    """A band under one promise, which it refuses if the band cannot keep it.

    Points are (points, inputs), and responses and standard errors (points, cells). An `output` is the number of a
    block: that of a scalar output, or 0 for a field. A field has no derivatives.
    """

    def __init__(self, band: Band, promise: Promise) -> None:
        self.band, self.promise, self.design = band, promise, band.design
        plan, self.rule = band.plan, promise.rule(len(band.outputs))
        if promise.needs_split and not plan.calibration.holds_runs_out:
            raise ValueError(
                f"{promise.needs_split} is exact for a split only: fit again with {option('calibration=Split()')}"
            )
        promise.require(band.scored.group_count, band.design.why_fewer())
        promise.require_in_each(band.design, plan.calibrating)
        self.sides, self.sorter = SIDES[promise.side], sorter_of(band, promise)
        self.strata = [Stratum.of(band, promise, kept) for _, kept in parts(self.sorter(band.scored.x))]
        self._bounds: list[Bounds] = [
            by_stratum[0] if promise.by is None else StratifiedBounds(self.sorter, by_stratum)
            for by_stratum in zip(*(stratum.bounds for stratum in self.strata), strict=True)
        ]
        self._outputs = range(len(band.outputs))
        each = 1 - (1 - promise.level) / (len(band.outputs) if promise.simultaneous else 1)
        self.gaps = [self.gaps_of(output, np.array([each])) for output in self._outputs]
        self._finals = [models[-1] for models in band.models]
        self._block_size = band.design.y.shape[1] // len(band.outputs)
        self._has_limits = any(block.has_limits for block in band.blocks)
        self._is_real = np.array([not column.is_category for column in band.design.inputs])
        self._ranges = np.ptp(band.design.x, axis=0) * self._is_real
        self._other: Predictor | None = None
        self._stack_has_mean = plan.calibration.holds_runs_out and band.recipe.method.is_centred
        are_stacked = (not isinstance(folds.stack, OneByOne) for folds in band.stacks)
        self._is_compiled = band.blocks[0].is_scalar and all(are_stacked)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.band, self.promise)

    def under(self, **changes: Any) -> Predictor:
        """Return the predictor of another promise. The last is kept, since loops ask for it point by point."""
        if (promise := replace(self.promise, **changes)) == self.promise:
            return self
        if (other := self._other) is None or other.promise != promise:
            other = self._other = Predictor(self.band, promise)
        return other

    def at(self, level: float | None) -> Predictor:
        return self if level is None else self.under(level=level)

    def gaps_of(self, output: int, coverages: Array) -> GridWidening | None:
        if (errors := self.band.outputs[output].level_errors) is None:
            return None
        y = self.design.y[:, output]
        usual = np.abs(y[self.band.plan.calibrating] - self.band.held_out[output][0])
        return GridWidening.of(self.design, y, errors, usual, coverages)

    def _in_batches(self, function: Callable[[Any], Array], x: np.ndarray, rows: int = POINTS_AT_ONCE) -> Array:
        """A compiled model uses no BLAS, and for one point the thread limit would cost half as much as the model."""
        if len(x) == 1 and self._is_compiled:
            return function(x)
        with one_blas_thread():
            if not self._is_compiled or self.promise.service is not None:  # the user's code may not be thread-safe
                return in_blocks(function, x, rows)
            return in_blocks(function, x, min(rows, _POINTS_A_TASK), map_threads)

    def points(self, data: Any) -> Table:
        """Return the user's points, checked and with the design's columns."""
        return self.design.matched(data, "the sample of points").finite()

    def errors(self, standard_errors: Any, points: Table) -> Array:
        """Return the standard errors that the user gives for new runs at these points. None gives no column."""
        if standard_errors is not None:
            self.design.check_errors_given(standard_errors, "new")
        return self.design.response.errors_of(standard_errors, points)

    def limited(self, values: Array, output: int) -> Array:
        return self.band.blocks[output].limited(values)

    def mean(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """Return (points, cells)."""
        chosen = self._finals if outputs is None else [self._finals[output] for output in outputs]
        check_field_size(len(x), self._block_size, "points")
        values = self._in_batches(lambda batch: np.array([model.predict(batch) for model in chosen]), x)
        return values.reshape(len(chosen) * self._block_size, len(x)).T

    @one_blas_thread()
    def means_at_runs(self, output: int) -> Array:
        """Return the mean at each run, (*cells, runs): by the model that never saw the run, if it calibrates."""
        fitted = self.band.outputs[output]
        return self.band.blocks[output].means(fitted.models, self.band.plan.folds, fitted.margins)

    def intervals(self, x: Array, output: int) -> Intervals:
        """Return the nested intervals of the model that gives the mean. No calibration score is in them."""
        if self.band.plan.calibration.holds_runs_out:  # its stack holds the factor already
            stack = self.band.stacks[output]
            return Intervals._make(self._in_batches(lambda batch: stack.intervals(batch).table()[:, 0], x))
        model = self._finals[output]
        return Intervals._make(self._in_batches(lambda batch: model.intervals(batch).table(), x))

    def some_sides(
        self, x: Array, sides: tuple[int, ...], outputs: Sequence[int], errors: Array | None = None
    ) -> Array:
        """Return (sides, points, cells)."""
        check_field_size(len(x), self._block_size, "points")

        def of_batch(batch: Array, beside: Array | None = None) -> Array:
            return np.array([self._edges(batch, output, sides, beside) for output in outputs])

        if errors is None:
            found = self._in_batches(of_batch, x)
        else:
            found = self._in_batches(lambda rows: of_batch(x[rows], errors[rows]), np.arange(len(x)))
        return found.swapaxes(0, 1).reshape(len(sides), len(outputs) * self._block_size, len(x)).swapaxes(1, 2)

    def bound(self, x: Array, side: int, outputs: Sequence[int] | None = None) -> Array:
        """Return one side: (points, cells)."""
        return self.some_sides(x, (side,), self._outputs if outputs is None else outputs)[0]

    def bounds(self, x: Array, outputs: Sequence[int] | None = None, errors: Array | None = None) -> Array:
        """Return (2 sides, points, cells). The side that a one-sided promise leaves open is at its limit."""
        chosen = self._outputs if outputs is None else outputs
        if len(found := self.some_sides(x, self.sides, chosen, errors)) == 2:
            return found
        values = np.empty((2, *found.shape[1:]))
        values[:] = np.hstack([self.band.blocks[output].limits.reshape(2, -1) for output in chosen])[:, None]
        values[self.sides[0]] = found[0]
        return values

    def smooth_bound(self, x: Array, side: int, output: int) -> Array:
        """Return one side of one output, with the kinks of CV+ rounded."""

        def rounded(batch: Array) -> Array:
            return self._widened_smoothly(self._bounds[output].smooth_edge(batch, side), batch, output, side)

        return self._in_batches(rounded, x, max(ATOMS_AT_ONCE // len(self.band.plan.scored), 1))

    def smooth_derivatives(self, formula: Formula, point: Array, side: int) -> Array:
        """Apply `derivatives.gradient` or `derivatives.hessian`. The outputs lie along the last axis."""
        self._require_derivatives()
        curves = (partial(self.smooth_bound, side=side, output=output) for output in self._outputs)
        return np.stack([formula(curve, point, self._ranges) for curve in curves], axis=-1)

    def _edges(self, x: Array, output: int, sides: tuple[int, ...], errors: Array | None = None) -> list[Array]:
        """Return each side's: (*cells, points)."""
        block, stack, bounds = self.band.blocks[output], self.band.stacks[output], self._bounds[output]
        if block.is_scalar:  # a single tile, which a one-point call cannot afford to copy
            edges = bounds.edges(x, intervals := stack.intervals(x, errors), sides)
        else:
            edges = [np.empty((len(block.y), len(x))) for _ in sides]
            for tile, intervals in stack.tiles(x, errors):
                for whole, found in zip(edges, bounds.edges(x[tile[-1]], intervals, sides, tile[:-1]), strict=True):
                    whole[tile] = found
        is_known = self._stack_has_mean and self.band.outputs[output].margins is None
        mean = block.limited(intervals.low[0]) if is_known else self._finals[output].predict(x)
        self._widen(edges, sides, x, output, mean)
        self.band.observed[output].widen_at_runs(edges, sides, x)
        return list(map(block.limited, edges)) if block.has_limits else edges

    def _gaps_at(self, x: Array, output: int) -> GridWidening | None:
        gaps = self.gaps[output]
        return None if gaps is None or (len(x) == 1 and gaps.is_on_levels(x[0])) else gaps

    def _widen(self, edges: list[Array], sides: tuple[int, ...], x: Array, output: int, mean: Array) -> None:
        """Widen calibrated edges in place: to contain the mean, between a grid's levels, and near outliers."""
        gaps = self._gaps_at(x, output)
        for bound, side in zip(edges, sides, strict=True):
            OUTERMOST[side](bound, mean, out=bound)
            if gaps is not None:
                cut = self.limited(bound, output)
                between, (half_width,) = gaps.widened(x, np.abs(cut - mean))
                bound[:] = np.where(between & np.isfinite(cut), mean + OUTWARD[side] * half_width, cut)
        self.band.observed[output].widen_near_outliers(edges, sides, x, mean)

    def _widened_smoothly(self, bound: Array, x: Array, output: int, side: int) -> Array:
        """Leave out the widening at the runs' inputs, which is a jump."""
        self._widen([bound], (side,), x, output, self._finals[output].predict(x))
        return self.limited(bound, output)

    @one_blas_thread()
    def gradient(self, point: Array, side: int | None = None) -> Array:
        """Return (inputs, outputs), for one side's bound or else for the mean."""
        each = np.array([self._gradient(point, output, side) for output in self._outputs])
        return (each * self._is_real).T * self._is_free(point, side)

    @one_blas_thread()
    def hessian(self, point: Array, side: int | None = None) -> Array:
        """Return (inputs, inputs, outputs)."""
        each = [self._differences(derivatives.hessian, point, output, side) for output in self._outputs]
        return np.stack(each, axis=-1) * np.outer(self._is_real, self._is_real)[..., None] * self._is_free(point, side)

    def _is_free(self, point: Array, side: int | None) -> Mask | bool:
        """Tell for each output whether the function is off its limits, on which it is flat."""
        if not self._has_limits:
            return True
        values = self.mean(point[None]) if side is None else self.bound(point[None], side)
        return (values != self.design.limits).all(axis=0)

    def _require_derivatives(self) -> None:
        if not (method := self.band.recipe.method).differentiable:
            raise ValueError(f"{type(method).__name__}'s trees are piecewise constant, and have no useful derivatives")

    def _active(self, point: Array, output: int, side: int | None) -> Active | None:
        """Return None where the function is the mean, as a bound is where it would leave the mean outside."""
        if side is None:
            return None
        active = self._bounds[output].active(point[None], side)
        mean = self._finals[output].predict(point[None])
        return None if (edge(active.intervals, side, active.t) > mean[0]) == (side == LOWER) else active

    def _is_widened(self, x: Array, output: int, side: int) -> bool:
        """Tell whether a grid's gap or an outlier sets the bound at one point."""
        if self._gaps_at(x, output) is not None:
            return True
        bump = np.full(1, -OUTWARD[side] * np.inf)
        self.band.observed[output].widen_near_outliers([bump], (side,), x, None)
        return bool(np.isfinite(bump[0]) and np.isclose(self._edges(x, output, (side,))[0], bump, 1e-12, 0)[0])

    def _gradient(self, point: Array, output: int, side: int | None) -> Array:
        """Use the method's formulas where it has them."""
        final, gradient = self._finals[output], None
        if side is None or not self._is_widened(point[None], output, side):
            if side is None or (active := self._active(point, output, side)) is None:
                gradient = final.mean_gradient(point)
            elif (gradients := self.band.stacks[output].gradients(point, active.fold)) is not None:
                gradient = edge_gradient(active, side, gradients)
        return self._differences(derivatives.gradient, point, output, side) if gradient is None else gradient

    def _differences(self, formula: Formula, point: Array, output: int, side: int | None) -> Array:
        """Apply a formula to the smooth function that a bound follows at a point, between switches of fold or score."""
        self._require_derivatives()
        models, active = self.band.models[output], self._active(point, output, side)
        is_widened = side is not None and (self.gaps[output] is not None or self._is_widened(point[None], output, side))

        def piece(x: Array) -> Array:
            if side is None:
                return models[-1].predict(x)
            values = models[-1].predict(x) if active is None else edge(models[active.fold].intervals(x), side, active.t)
            return self._widened_smoothly(values, x, output, side) if is_widened else values

        return formula(piece, point, self._ranges)

    def crash_chance(self, x: Array) -> Array:
        if (crashes := self.band.crashes) is None:
            return np.full(len(x), np.mean(self.design.table.outcomes == Outcome.FAILED))
        return self._in_batches(lambda batch: crashes.chance(self.design.features(batch)), x)

    def likely_to_crash(self, x: Array) -> Mask:
        return np.zeros(len(x), bool) if self.band.crashes is None else self.crash_chance(x) > 0.5

    def outside(self, x: Array) -> Mask:
        return self.design.outside(x) | self.likely_to_crash(x)
