"""Whether the derivatives agree with the values.

Between two nearby runs, the output changes by the integral of the gradient: a sum of one part for each input. Simpson's
rule takes it from the two runs' derivatives, and from those halfway, which each input's own process predicts. An input
disagrees if another multiple of its part, or another input's column, explains the changes much better.
"""

from collections.abc import Iterator
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.data.gradients import Doubt
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.outliers import MIN_RUNS, max_outliers

from .blocks import Pairs
from .composite import Blocks, conditioned_blocks
from .observations import SlopeData
from .parameters import SlopeModel

_NEIGHBOURS = 6
_PENALTY = 12.0  # twice the log evidence that a fault must gain, beside the cost of picking its input
_TOLERANCE = 0.2  # a part that is off by less than this share is the integral's own error
_STANDING_OUT = 3.0  # a run's error, over the median one
_USUAL = 2.0  # a value's error, in standard deviations
_NOISY = 0.25  # the noise's share of the derivatives' root mean square


class _Steps(NamedTuple):
    """Between pairs of runs. The moves, the slopes and the units are (d, pairs)."""

    ends: Indices
    changes: Array  # of the output
    moves: Array  # of the inputs
    slopes: Array  # averaged on the way
    at_runs: Array  # the slopes, (d, runs), which are predicted where they are not known
    units: Array  # of the inputs: a slope over this is in the user's units, but for a factor that all share


def _steps(model: SlopeModel, data: SlopeData, blocks: Blocks, runs: Indices) -> _Steps:
    kernel, (v, z, slopes, stretch, _) = model.kernel, blocks.warped
    sizes = np.minimum(spreads := np.linalg.norm(data.centred_slopes, axis=1), np.quantile(spreads, 0.75)) + 1e-9
    scaled = (v[:, runs] * np.sqrt(sizes)[:, None]).T
    nearest = np.argsort(cdist(scaled, scaled), axis=1, kind="stable")[:, 1 : _NEIGHBOURS + 1]
    ends = np.column_stack([np.repeat(runs, nearest.shape[1]), runs[nearest].ravel()])
    first, second = ends = np.unique(np.sort(ends, axis=1), axis=0).T
    points = np.hstack([(v[:, first] + v[:, second]) / 2, v])
    cross = Pairs.of(kernel, points, v).blocks()[1:, :, : len(z)]
    halfway, smoothed = np.split(np.matvec(cross, blocks.weights[1:]), [len(first)], axis=1)
    at_runs, units = np.where(data.known, slopes, smoothed), stretch * np.exp(-data.log_stretches[1:])
    averages = (at_runs[:, first] + 4 * halfway + at_runs[:, second]) / 6
    return _Steps(
        ends, z[second] - z[first], v[:, second] - v[:, first], averages, at_runs, units[:, ends].mean(axis=1)
    )


def _without(rows: Array, basis: Array) -> Array:
    """Return what a regression on the rows of `basis` leaves of the `rows`."""
    return rows - np.linalg.lstsq(basis.T, rows.T)[0].T @ basis if len(basis) else rows


class Agreement:
    """Weighs each possible fault by twice the log evidence that it gains."""

    def __init__(self, model: SlopeModel, data: SlopeData) -> None:
        self._data, self._blocks = data, conditioned_blocks(model, data)
        self._runs, is_given = np.flatnonzero(data.known.any(axis=0)), data.known.any(axis=1)
        self._steps, self._inputs = _steps(model, data, self._blocks, self._runs), np.flatnonzero(is_given).tolist()
        self._free = self._steps.moves[~is_given]  # an input with no derivatives may have any slope
        self._spare = len(self._runs) - len(self._free)
        self._residuals = self._left(self._steps.changes - (self._steps.slopes * self._steps.moves).sum(axis=0))
        # Of each derivative, from the other runs'.
        self._errors = self._blocks.weights[1:] / (self._blocks.precisions[1:] + 1e-300)

    def _left(self, rows: Array) -> Array:
        return _without(rows, self._free)

    def _gain(self, before: Array, after: Array) -> float:
        floor = 1e-10 * len(before)  # rounding must not pass for a fault
        return float(self._spare * np.log((before @ before + floor) / (after @ after + floor)))

    def _gain_throughout(self, rest: Array) -> float:
        """Return the gain of leaving this `rest` of the residuals, unless it comes from a few pairs at a sharp bend."""
        sizes = np.abs([self._residuals, rest]) + np.median(np.abs(rest)) + 1e-5
        return min(self._gain(self._residuals, rest), 4 * self._spare * float(np.log(sizes[0] / sizes[1]).mean()))

    def _of_inputs(self) -> Iterator[tuple[float, Doubt]]:
        """Yield a factor for all the inputs, one for each, and the likeliest swap."""
        steps, inputs = self._steps, self._inputs
        parts, picking = steps.slopes * steps.moves, 2 * np.log(len(inputs))
        residuals, changes = self._residuals, self._left(steps.changes)
        for group in [inputs] + [[place] for place in inputs if len(inputs) > 1]:
            part = self._left(parts[group].sum(axis=0))
            factor = 1 + float(residuals @ part) / (float(part @ part) + 1e-300)
            # One input's part may take up the errors of the others'.
            if abs(factor - 1) > _TOLERANCE * (1 if group is inputs else 2) * max(abs(factor), 1):
                rest = residuals - (factor - 1) * part
                is_shown = np.linalg.norm(rest) < np.linalg.norm([changes, factor * part], axis=1).min() / np.sqrt(2)
                doubt = Doubt("factor", tuple(group), factor) if is_shown else Doubt("unrelated", tuple(group))
                yield self._gain_throughout(rest) - picking * (group is not inputs), doubt
        if swaps := list(combinations(inputs, 2)):
            (a, b), users, lengths = np.array(swaps).T, steps.slopes / steps.units, steps.units * steps.moves
            shifts = self._left((users[b] - users[a]) * (lengths[a] - lengths[b]))
            best = np.square(residuals - shifts).sum(axis=1).argmin()
            if np.linalg.norm(shifts[best]) > _TOLERANCE * np.linalg.norm(parts[list(swaps[best])], axis=1).min():
                rest = residuals - shifts[best]
                kind = "swapped" if np.linalg.norm(rest) < np.linalg.norm(residuals) / 2 else "unrelated"
                yield self._gain_throughout(rest) - 2 * picking, Doubt(kind, swaps[best])

    def _gain_of_replacing(self, runs: Indices) -> float:
        """Return how much better the values are explained by what the other runs predict of these runs' gradients.

        The trapezoidal rule serves here, since a wrong gradient also spoils the predictions halfway.
        """
        steps, errors = self._steps, self._errors * np.isin(np.arange(len(self._data.y)), runs)
        given, shifts = (
            (slopes[:, steps.ends].mean(axis=1) * steps.moves).sum(axis=0) for slopes in (steps.at_runs, errors)
        )
        residuals, shifts = self._left(steps.changes - given), self._left(shifts)
        # A right gradient on a steep bend can mislead that rule, but not Simpson's, where it weighs a third as much.
        is_contradicted = -self._residuals @ shifts > shifts @ shifts / 6
        return self._gain(residuals, residuals + shifts) if is_contradicted else 0.0

    def _of_runs(self) -> Iterator[tuple[float, Doubt]]:
        """Weigh the few runs whose gradients stand out from the others', while their values do not.

        Only the worst is named, since it may be what makes its neighbours stand out.
        """
        blocks, runs = self._blocks, self._runs
        sizes, lengths = (np.linalg.norm(part[:, runs], axis=0) for part in (self._errors, blocks.warped.slopes))
        is_odd = sizes > max(_STANDING_OUT * np.median(sizes), _TOLERANCE * np.median(lengths))
        is_odd &= np.abs(blocks.weights[0, runs]) < _USUAL * np.sqrt(blocks.precisions[0, runs])
        falling = runs[is_odd][np.argsort(-sizes[is_odd])][: max_outliers(len(runs))]
        for count in range(1, len(falling) + 1):
            gain = self._gain_of_replacing(falling[:count]) - count * np.log(len(runs))
            yield gain, Doubt("runs", (int(falling[0]),))

    def fault(self) -> Doubt | None:
        """Return the likeliest, if there is one."""
        if len(self._runs) < MIN_RUNS or self._spare < MIN_RUNS / 2:
            return None
        return max([(_PENALTY, None), *self._of_inputs(), *self._of_runs()], key=itemgetter(0))[1]

    def odd_run(self) -> Doubt | None:
        return max([(_PENALTY, None), *self._of_runs()], key=itemgetter(0))[1]

    def noise(self) -> Doubt | None:
        """Name the inputs whose derivatives are hard to predict, if the values do not bear that variation out."""
        errors, squares = (self._errors**2).sum(axis=1), (self._blocks.warped.slopes**2).sum(axis=1)
        is_noisy = len(self._runs) >= MIN_RUNS and errors.sum() > _NOISY**2 * squares.sum()
        if not is_noisy or self._gain_of_replacing(self._runs) < _PENALTY / 4:
            return None
        return Doubt("noisy", tuple(np.flatnonzero(errors > _NOISY**2 * squares).tolist()))
