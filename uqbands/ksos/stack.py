"""The default method's widths and envelopes, for several folds in one compiled pass."""

from collections.abc import Sequence
from dataclasses import fields
from math import log, sqrt
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.compiled import compiled, record_type
from uqbands.numerics.kernels import MATERN52, kernel
from uqbands.numerics.lanes import WIDTH, load, padded_size, store
from uqbands.numerics.linear import dot
from uqbands.numerics.scaling import FAR
from uqbands.numerics.warps import clamped
from uqbands.protocols import Prediction

from .envelope import Envelope

if TYPE_CHECKING:
    from .residual import ResidualModel

_ENVELOPE = [field.name for field in fields(Envelope) if field.name != "box"]
_FOLD = record_type(["unit", "constant_below", "constant_above", *_ENVELOPE])
_COORDINATE = record_type(["low", "high", "rate"])


class WidthStack:
    """Folds with fewer coordinates, landmarks or squares than the others are padded with ones that weigh nothing."""

    def __init__(self, folds: Sequence[ResidualModel]) -> None:
        curved = {place: fold.widths.roots for place, fold in enumerate(folds) if fold.widths.roots is not None}
        shapes = [(roots.landmarks.shape[1], *roots.coefficients.shape) for roots in curved.values()]
        most, marks, squares = np.max([(0, 0, 0), *shapes], axis=0)
        marks = padded_size(marks)
        rows = [(fold.unit, *fold.widths.constants, *attrgetter(*_ENVELOPE)(fold.envelope)) for fold in folds]
        counts, columns = np.zeros((len(folds), 2), np.intp), np.zeros((len(folds), most), np.intp)
        axes, landmarks = np.zeros(columns.shape, _COORDINATE), np.zeros((len(folds), most, marks))
        coefficients, mixtures = np.zeros((len(folds), squares, marks)), np.zeros((len(folds), 3, squares))
        for (place, roots), (used, fold_marks, fold_squares) in zip(curved.items(), shapes, strict=True):
            widths, fold_axes = folds[place].widths, axes[place, :used]
            counts[place], columns[place, :used] = (used, fold_squares), widths.columns
            fold_axes["low"], fold_axes["high"], fold_axes["rate"] = widths.low, widths.high, widths.rates
            landmarks[place, :used, :fold_marks] = roots.landmarks.T
            coefficients[place, :fold_squares, :fold_marks] = roots.coefficients.T
            mixtures[place, :, :fold_squares] = *widths.mixture, widths.offsets
        boxes = np.array([fold.envelope.box for fold in folds])
        self._arrays = np.array(rows, _FOLD), boxes, counts, columns, axes, landmarks, coefficients, mixtures
        self._scratch = 5, max(most, marks, squares)

    def intervals(self, x: Array, prediction: Prediction) -> Array:
        """From a prediction of shape (folds, points), return the fields of `Intervals`: (7, folds, points)."""
        table = np.empty((7, *prediction.mean.shape))
        table[0], table[2] = prediction
        _fill_intervals(*self._arrays, np.array(x, float, order="C"), table, _NO_SLOPES, np.empty(self._scratch))
        return table

    def gradients(self, point: Array, fold: int, values: Array, gradients: Array) -> Array:
        """Return the members' gradients, (7, d), from the mean and the standard deviation at a point, and theirs."""
        mean, std = values
        table, slopes = np.array([mean, 0, std, 0, 0, 0, 0]).reshape(7, 1, 1), np.zeros((7, len(point) + 2))
        arrays = [array[fold : fold + 1] for array in self._arrays]
        _fill_intervals(*arrays, np.array([point], float), table, slopes, np.empty(self._scratch))
        return slopes[:, :-2] + slopes[:, -2:] / (1, std) @ gradients


_NO_SLOPES = np.empty((0, 0))


@compiled
def _fill_intervals(
    folds: Any,
    boxes: Array,
    counts: Indices,
    columns: Indices,
    axes: Any,
    landmarks: Array,
    coefficients: Array,
    mixtures: Array,
    x: Array,
    table: Array,
    slopes: Array,
    scratch: Array,
) -> None:
    """Fill `table`, whose rows 0 and 2 come with the mean μ and the standard deviation σ. `Widths` has the formula.

    The rows of `mixtures` are each square's weights below and above, and its root's offset.
    For one fold and one point, `slopes` may be zeros of shape (7, d + 2), to get the derivatives in (x, μ, log σ).
    """
    inputs, marks = x.shape[1], landmarks.shape[2]
    z, moving, values, falls, roots = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for place in range(len(folds)):
        fold, used, squares = folds[place], counts[place, 0], counts[place, 1]
        for p in range(len(x)):
            mean, std = table[0, place, p], table[2, place, p]
            below, above = fold.constant_below, fold.constant_above
            for c in range(used):
                column, axis = columns[place, c], axes[place, c]
                given = x[p, column] if column < inputs else mean if column == inputs else log(std)
                z[c] = (clamped(given, axis.low, axis.high) - axis.low) * axis.rate
                moving[c] = axis.rate if axis.low < given < axis.high else 0.0
            for j in range(0, marks if used else 0, WIDTH):
                gap = z[0] - load(landmarks, (place, 0, j))
                distances = gap * gap
                for c in range(1, used):
                    gap = z[c] - load(landmarks, (place, c, j))
                    distances += gap * gap
                value, fall = kernel(MATERN52, distances)
                store(values, j, value)
                store(falls, j, fall)
            for square in range(squares):
                root = mixtures[place, 2, square] + dot(coefficients[place, square], values)
                roots[square] = root
                below += mixtures[place, 0, square] * root * root
                above += mixtures[place, 1, square] * root * root
            growth, box = 1.0, boxes[place]
            for a in range(box.shape[1]):
                distance = clamped(box[2, a] * (x[p, a] - clamped(x[p, a], box[0, a], box[1, a])), -FAR, FAR)
                growth += distance * distance
            down = clamped(fold.low_rate * (fold.low_quartile - mean), 0.0, FAR)
            up = clamped(fold.high_rate * (mean - fold.high_quartile), 0.0, FAR)
            growth_below = growth + fold.outward * down * down / (1 + down * down)
            growth_above = growth + fold.outward * up * up / (1 + up * up)
            lower = fold.unit * std * sqrt(growth_below * below)
            upper = fold.unit * std * sqrt(growth_above * above)
            table[1, place, p], table[2, place, p], table[3, place, p] = mean, lower, upper
            table[4, place, p] = (mean if mean < fold.lowest else fold.lowest) - fold.under
            table[5, place, p] = (mean if mean > fold.highest else fold.highest) + fold.over
            table[6, place, p] = fold.leak
            if not len(slopes):
                continue

            slopes[0, inputs] = slopes[1, inputs] = 1.0
            slopes[2, inputs + 1], slopes[3, inputs + 1] = lower, upper
            slopes[2, inputs] = -lower * fold.outward * fold.low_rate * down / (1 + down * down) ** 2 / growth_below
            slopes[3, inputs] = upper * fold.outward * fold.high_rate * up / (1 + up * up) ** 2 / growth_above
            slopes[4, inputs], slopes[5, inputs] = mean < fold.lowest, mean > fold.highest
            for a in range(box.shape[1]):
                change = box[2, a] * box[2, a] * (x[p, a] - clamped(x[p, a], box[0, a], box[1, a]))
                slopes[2, a], slopes[3, a] = change * lower / growth_below, change * upper / growth_above
            for c in range(used):
                for square in range(squares):
                    change = 0.0
                    for j in range(marks):
                        change -= coefficients[place, square, j] * falls[j] * (z[c] - landmarks[place, c, j])
                    change *= roots[square] * moving[c]
                    slopes[2, columns[place, c]] += mixtures[place, 0, square] * change * lower / below
                    slopes[3, columns[place, c]] += mixtures[place, 1, square] * change * upper / above
