"""The one predictor: every front end, study and plot asks it for means, bounds, quantiles and derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from uqbands.data.outputs import errors_of
from uqbands.data.runs import Outcome
from uqbands.data.table import Table
from uqbands.front_end import option
from uqbands.numerics import derivatives
from uqbands.numerics.arrays import Array, Mask, clamp, in_blocks, landed
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals, OneByOne

from .band import Band
from .bounds import Active, Bounds, edge, edge_gradient
from .gaps import Gaps
from .plans import TRAINS_ONLY
from .promise import LOWER, SIDES, UPPER, Promise
from .strata import StratifiedBounds, Stratum, parts, sorter_of

Curve = Callable[[Array], Array]
Formula = Callable[[Curve, Array, Array], Array]  # of a derivative, from a curve, a point and the inputs' ranges

_POINTS_AT_ONCE = 8192
ATOMS_AT_ONCE = 2**20


class Predictor:
    """A band under one promise, which it refuses if the band cannot keep it.

    Points are (points, inputs) arrays. If the runs have standard errors, each output's may follow as further columns.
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
            own[0] if promise.by is None else StratifiedBounds(self.sorter, own)
            for own in zip(*(stratum.bounds for stratum in self.strata), strict=True)
        ]
        each = 1 - (1 - promise.level) / (len(band.outputs) if promise.simultaneous else 1)
        self.gaps = [self.gaps_of(output, np.array([each])) for output in range(len(band.outputs))]
        self._finals = [models[-1] for models in band.models]
        self._has_limits = [bool(np.isfinite(ends).any()) for ends in band.design.limits.T]
        self._is_real = np.array([not column.is_category for column in band.design.inputs])
        self._ranges = np.ptp(band.design.x, axis=0) * self._is_real
        self._other: Predictor | None = None
        self._stack_has_mean = plan.calibration.holds_runs_out and band.recipe.method.is_centred
        self._is_compiled = not any(isinstance(getattr(own, "stack", own), OneByOne) for own in band.stacks)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.band, self.promise)

    def at(self, level: float | None) -> Predictor:
        """Return the predictor of another level. The last is kept, since loops ask for it point by point."""
        if level is None:
            return self
        promise, other = replace(self.promise, level=level), self._other
        if other is None or other.promise != promise:
            other = self._other = Predictor(self.band, promise)
        return other

    def gaps_of(self, output: int, coverages: Array) -> Gaps | None:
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

    def points(self, data: Any, standard_errors: Any = None) -> Table:
        """Return the user's points, checked and with the design's columns."""
        points = self.design.matched(data, "the sample of points").finite()
        if standard_errors is None:
            return points
        self.design.check_errors_given(standard_errors, "new")
        errors = errors_of(standard_errors, points, self.design.output_names)
        return replace(points, values=np.hstack([points.values, errors]), names=None)

    def limited(self, values: Array, output: int) -> Array:
        return clamp(values, *self.design.limits[:, output]) if self._has_limits[output] else values

    def mean(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """Return (points, outputs)."""
        chosen = self._finals if outputs is None else [self._finals[output] for output in outputs]
        return self._blockwise(lambda block: np.array([own.predict(block) for own in chosen]), x).T

    def means_at_runs(self, output: int) -> Array:
        """Return the mean at each run: by the model that never saw it, if it calibrates."""
        band, rest = self.band, self.band.plan.folds == TRAINS_ONLY
        means, margins = np.empty(len(rest)), band.outputs[output].margins
        means[~rest] = landed(
            band.held_out[output][0], self.design.limits[:, output], np.zeros(2) if margins is None else margins
        )
        if rest.any():
            means[rest] = self.mean(self.design.x[rest], [output])[:, 0]
        return means

    def intervals(self, x: Array, output: int) -> Intervals:
        """Return the nested intervals of the model that gives the mean. No calibration score is in them."""
        if self.band.plan.calibration.holds_runs_out:  # its stack holds the factor already
            stack = self.band.stacks[output]
            return Intervals._make(self._blockwise(lambda block: stack.intervals(block).table()[:, 0], x))
        model = self._finals[output]
        return Intervals._make(self._blockwise(lambda block: model.intervals(block).table(), x))

    def bound(self, x: Array, side: int, outputs: Sequence[int] | None = None) -> Array:
        """Return one side: (points, outputs)."""
        outputs = range(len(self._bounds)) if outputs is None else outputs
        return self._blockwise(lambda block: np.array([self._edges(block, own, (side,))[0] for own in outputs]), x).T

    def smooth_bound(self, x: Array, side: int, output: int) -> Array:
        """Return one side of one output, with the kinks of CV+ rounded."""

        def rounded(block: Array) -> Array:
            mean = self._finals[output].predict(block)
            edge = self._around(mean, block, output, side, self._bounds[output].smooth_edge(block, side))
            return self._reaching(edge, self.outliers_reach(block, output, mean), side, output)

        return self._blockwise(rounded, x, max(ATOMS_AT_ONCE // len(self.band.plan.scored), 1))

    def smooth_derivatives(self, formula: Formula, point: Array, side: int) -> Array:
        """Apply `derivatives.gradient` or `derivatives.hessian`. The outputs lie along the last axis."""
        self._require_derivatives()
        curves = (partial(self.smooth_bound, side=side, output=output) for output in range(len(self._bounds)))
        return np.stack([formula(curve, point, self._ranges) for curve in curves], axis=-1)

    def bounds(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """Return (2 sides, points, outputs). The side that a one-sided promise leaves open is at its limit."""
        chosen = range(len(self._bounds)) if outputs is None else outputs
        values = np.empty((2, len(x), len(chosen)))
        values[:] = self.design.limits[:, None, list(chosen)]
        found = self._blockwise(lambda block: np.array([self._edges(block, own, self.sides) for own in chosen]), x)
        values[list(self.sides)] = found.transpose(1, 2, 0)
        return values

    def _edges(self, x: Array, output: int, sides: tuple[int, ...]) -> list[Array]:
        intervals = self.band.stacks[output].intervals(x)
        is_known = self._stack_has_mean and self.band.outputs[output].margins is None
        mean = intervals.low[0] if is_known else self._finals[output].predict(x)
        edges = self._bounds[output].edges(x, intervals, sides)
        edges = [self._around(mean, x, output, side, own) for side, own in zip(sides, edges, strict=True)]
        reach = self.runs_reach(x, output, mean)
        return [self._reaching(own, reach, side, output) for side, own in zip(sides, edges, strict=True)]

    def _reaching(self, bound: Array, reach: Array | None, side: int, output: int) -> Array:
        if reach is None:
            return bound
        return self.limited((np.minimum if side == LOWER else np.maximum)(bound, reach[side]), output)

    def outliers_reach(self, x: Array, output: int, mean: Array | None = None) -> Array | None:
        """Return (2 sides, points): what the band must hold near outliers. None if no point is near one."""
        if (bumps := self.band.own_runs[output].bumps(x)) is None:
            return None
        shifts = bumps * self.band.outlier_residuals[output]
        mean = self.mean(x, [output])[:, 0] if mean is None else mean
        lowest, highest = shifts.min(axis=1), shifts.max(axis=1)
        return np.array([np.where(lowest < 0, mean + lowest, np.inf), np.where(highest > 0, mean + highest, -np.inf)])

    def runs_reach(self, x: Array, output: int, mean: Array | None = None) -> Array | None:
        """Likewise, and at the input of each deterministic run."""
        reach, found = self.outliers_reach(x, output, mean), self.band.own_runs[output].coinciding(x)
        if not len(found[0]):
            return reach
        reach = np.tile([[np.inf], [-np.inf]], len(x)) if reach is None else reach
        np.minimum.at(reach[LOWER], found[0], self.design.y[found[1], output])
        np.maximum.at(reach[UPPER], found[0], self.design.y[found[1], output])
        return reach

    def _gaps_at(self, x: Array, output: int) -> Gaps | None:
        gaps = self.gaps[output]
        return None if gaps is None or (len(x) == 1 and gaps.is_on_levels(x[0])) else gaps

    def _around(self, mean: Array, x: Array, output: int, side: int, bound: Array) -> Array:
        """Widen a bound that would leave the mean outside or is between a grid's levels, then cut it to the limits."""
        bound = np.minimum(bound, mean) if side == LOWER else np.maximum(bound, mean)
        if (gaps := self._gaps_at(x, output)) is not None:
            bound, mean = self.limited(bound, output), self.limited(mean, output)
            between, (reach,) = gaps.widened(x, np.abs(bound - mean))
            bound = np.where(between & np.isfinite(bound), mean - reach if side == LOWER else mean + reach, bound)
        return self.limited(bound, output)

    def gradient(self, point: Array, side: int | None = None) -> Array:
        """Return (inputs, outputs), for one side's bound or else for the mean."""
        each = np.array([self._gradient(point, output, side) for output in range(len(self._bounds))])
        return (each * self._is_real).T * self._is_free(point, side)

    def hessian(self, point: Array, side: int | None = None) -> Array:
        """Return (inputs, inputs, outputs)."""
        each = [self._differences(derivatives.hessian, point, output, side) for output in range(len(self._bounds))]
        return np.stack(each, axis=-1) * np.outer(self._is_real, self._is_real)[..., None] * self._is_free(point, side)

    def _is_free(self, point: Array, side: int | None) -> Mask | bool:
        """Tell for each output whether the function is off its limits, on which it is flat."""
        if not any(self._has_limits):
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
        reach = self.outliers_reach(x, output)
        return reach is not None and bool(np.isclose(self._edges(x, output, (side,))[0], reach[side], 1e-12, 0)[0])

    def _gradient(self, point: Array, output: int, side: int | None) -> Array:
        """Use the method's own formulas where it has them."""
        final, gradient = self._finals[output], None
        if hasattr(final, "mean_gradient") and (side is None or not self._is_widened(point[None], output, side)):
            if side is None or (active := self._active(point, output, side)) is None:
                gradient = final.mean_gradient(point)
            elif (gradients := self.band.stacks[output].gradients(point, active.fold)) is not None:
                gradient = edge_gradient(active, side, gradients)
        return self._differences(derivatives.gradient, point, output, side) if gradient is None else gradient

    def _differences(self, formula: Formula, point: Array, output: int, side: int | None) -> Array:
        """Apply a formula to the smooth function that a bound follows at a point, between switches of fold or score."""
        self._require_derivatives()
        models, active = self.band.models[output], self._active(point, output, side)

        is_widened = side is not None and self._is_widened(point[None], output, side)

        def piece(x: Array) -> Array:
            if side is None:
                return models[-1].predict(x)
            values = models[-1].predict(x) if active is None else edge(models[active.fold].intervals(x), side, active.t)
            if self.gaps[output] is not None:
                values = self._around(models[-1].predict(x), x, output, side, values)
            return self._reaching(values, self.outliers_reach(x, output) if is_widened else None, side, output)

        with one_blas_thread():
            return formula(piece, point, self._ranges)

    def crash_chance(self, x: Array) -> Array:
        if (crashes := self.band.crashes) is None:
            return np.full(len(x), np.mean(self.design.table.outcomes == Outcome.FAILED))
        return self._blockwise(lambda block: crashes.chance(self.design.features(block, 0)), x)

    def likely_to_crash(self, x: Array) -> Mask:
        return np.zeros(len(x), bool) if self.band.crashes is None else self.crash_chance(x) > 0.5

    def outside(self, x: Array) -> Mask:
        return self.design.outside(x) | self.likely_to_crash(x)
