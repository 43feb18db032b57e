"""What a study asks about, as one number a run: a scalar output, or a field's component at its most extreme node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbands.conformal.bounds import edge
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import LOWER, UPPER
from uqbands.numerics.arrays import Array, Mask, in_blocks

_VALUES_AT_ONCE = 2**22
_PILOT_POINTS = 2000  # a further point exceeds the largest ratio among these once in 2,001 times, before the margin
_SCREENING_MARGIN = 2.0


@dataclass(frozen=True, eq=False)
class Extreme:
    """`sign` times an output, at the node where that is largest. So a failure always lies above its threshold."""

    predictor: Predictor
    output: int
    sign: int = 1

    @property
    def is_field(self) -> bool:
        return self.predictor.design.response.mesh is not None

    @property
    def block(self) -> int:
        return self.predictor.design.response.block_of(self.output)

    @property
    def side(self) -> int:
        """The band's side that bounds it from above."""
        return UPPER if self.sign > 0 else LOWER

    def _largest(self, values: Array) -> Array:
        """Turn the block's (*cells, points) into this output's largest value at each point."""
        step = len(self.predictor.design.output_names)
        return values[self.output :: step].max(axis=0) if self.is_field else values.ravel()

    def _in_batches(self, function: Callable[[Array], Array], x: Array) -> Array:
        cells = self.predictor.design.y.shape[1] if self.is_field else 1
        return in_blocks(function, x, max(_VALUES_AT_ONCE // cells, 1))

    @cached_property
    def at_runs(self) -> Array:
        return self._largest(self.sign * self.predictor.band.blocks[self.block].y)

    @cached_property
    def means_at_runs(self) -> Array:
        return self._largest(self.sign * self.predictor.means_at_runs(self.block))

    def mean(self, x: Array) -> Array:
        return self._in_batches(lambda some: self._largest(self.sign * self.predictor.mean(some, [self.block]).T), x)

    @cached_property
    def _two_sided(self) -> Predictor:
        return self.predictor.under(side="both", simultaneous=self.is_field or self.predictor.promise.simultaneous)

    def bounds(self, x: Array, ends: tuple[int, ...] = (LOWER, UPPER)) -> Array:
        """Return (ends, points), from the band that holds whole fields."""
        sides = tuple(end if self.sign > 0 else 1 - end for end in ends)

        def of_batch(some: Array) -> Array:
            found = self._two_sided.some_sides(some, sides, [self.block])
            return np.array([self._largest(self.sign * side.T) for side in found])

        return self._in_batches(of_batch, x)

    def sampled_bound(self, x: Array, end: int) -> Array:
        """Return one end for a rare-event sampler. That asks for too many fields to evaluate every fold's model.

        So a field's is the final model's, at the score that the calibration reaches. It is not cut near the runs'
        range, which says nothing of so rare an event.
        """
        predictor = self._two_sided
        if not self.is_field:
            return self.bounds(x, (end,))[0]
        scores, side = predictor.band.outputs[0].scores.max(axis=0), end if self.sign > 0 else 1 - end
        t = np.quantile(scores, min(predictor.promise.level * (1 + 1 / len(scores)), 1), method="inverted_cdf")

        def of_batch(some: Array) -> Array:
            return self._largest(self.sign * predictor.limited(edge(predictor.intervals(some, 0).uncut(), side, t), 0))

        return self._in_batches(of_batch, x)

    def widths(self, x: Array, within_limits: bool = False) -> Array:
        """Return those of the model that gives the mean, before calibration."""

        def of_batch(some: Array) -> Array:
            intervals = self.predictor.intervals(some, self.block)
            ends = np.array([intervals.lower(1.0), intervals.upper(1.0)])
            lower, upper = self.predictor.limited(ends, self.block) if within_limits else ends
            return self._largest(np.abs(upper - lower))

        return self._in_batches(of_batch, x)

    def flagging_scores(self, x: Array, threshold: float) -> Array:
        """Return the smallest score at which that model's bound reaches a signed threshold, at any node."""

        def of_batch(some: Array) -> Array:
            intervals = self.predictor.intervals(some, self.block).uncut()
            return -self._largest(-intervals.scores(np.full(intervals.low.shape, self.sign * threshold))[self.side])

        return self._in_batches(of_batch, x)


def screened_bounds(extreme: Extreme, x: Array, mean: Array, matters: Callable[[Array, Array], Mask]) -> Array:
    """Return (2 sides, points): the bounds where they matter, and the mean elsewhere.

    A CV+ bound costs every fold's model, so it is spent only on the points where it can change the answer.

    A bound is taken to lie within a margin of the mean: the final model's width, times twice the largest ratio of bound
    to width that was seen. `matters` marks the points for which a value between the two ends given could change the
    answer. The margin is raised until the points that it selects do not raise it.
    """
    band = extreme.predictor.band
    if len(band.outputs[extreme.block].models) <= 3 or len(x) <= 2 * _PILOT_POINTS:
        return extreme.bounds(x)
    widths = extreme.widths(x)
    widths = widths + np.median(widths) + 1e-300  # near a run, the fold that lacks it is wider
    # An outlier widens the band by its residual, which says nothing of the other points.
    near = band.observed[extreme.block].near_outliers(x)
    values, known, wanted = np.array([mean, mean]), np.zeros(len(x), bool), (np.arange(len(x)) < _PILOT_POINTS) | near
    while wanted.any():
        values[:, wanted] = extreme.bounds(x[wanted])
        known |= wanted
        margin = _SCREENING_MARGIN * np.max(np.abs(values - mean) / widths * ~near) * widths
        wanted = ~known & (matters(mean - margin, mean) | matters(mean, mean + margin))
    return values
