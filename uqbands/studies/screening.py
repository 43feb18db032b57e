"""A CV+ bound costs every fold's model, so a study spends it only on the points where it can change the answer."""

from collections.abc import Callable

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.numerics.arrays import Array, Mask

_PILOT = 2000  # a further point exceeds the largest ratio among these once in 2,001 times, before the margin
_MARGIN = 2.0


def screened_bounds(
    predictor: Predictor, output: int, x: Array, mean: Array, matters: Callable[[Array, Array], Mask]
) -> Array:
    """Return (2 sides, points): the bounds where they matter, and the mean elsewhere.

    A bound lies between the mean and a limit: the final model's width, times twice the largest ratio of bound to width
    that was seen. `matters` marks the points for which a value between the two ends given could change the answer.
    The limit is raised until the points that it selects do not raise it.
    """
    if len(predictor.band.outputs[output].models) <= 3 or len(x) <= 2 * _PILOT:
        return predictor.bounds(x, [output])[:, :, 0]
    intervals = predictor.intervals(x, output)
    widths = intervals.upper(1.0) - intervals.lower(1.0)
    widths = np.abs(widths) + np.median(np.abs(widths)) + 1e-300  # near a run, the fold that lacks it is wider
    values, known, wanted = np.array([mean, mean]), np.zeros(len(x), bool), np.arange(len(x)) < _PILOT
    # An outlier widens the band by its own amount, which says nothing of the other points.
    near = predictor.band.own_runs[output].near_outliers(x)
    wanted |= near
    while wanted.any():
        values[:, wanted] = predictor.bounds(x[wanted], [output])[:, :, 0]
        known |= wanted
        reach = _MARGIN * np.max(np.abs(values - mean) / widths * ~near) * widths
        wanted = ~known & (matters(mean - reach, mean) | matters(mean, mean + reach))
    return values
