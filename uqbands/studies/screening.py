"""A CV+ bound costs every fold's model, so a study spends it only on the points where it can change the answer."""

from collections.abc import Callable

import numpy as np

from uqbands.numerics.arrays import Array, Mask

from .extreme import Extreme

_PILOT = 2000  # a further point exceeds the largest ratio among these once in 2,001 times, before the margin
_MARGIN = 2.0


def screened_bounds(extreme: Extreme, x: Array, mean: Array, matters: Callable[[Array, Array], Mask]) -> Array:
    """Return (2 sides, points): the bounds where they matter, and the mean elsewhere.

    A bound is taken to lie within a margin of the mean: the final model's width, times twice the largest ratio of bound
    to width that was seen. `matters` marks the points for which a value between the two ends given could change the
    answer. The margin is raised until the points that it selects do not raise it.
    """
    band = extreme.predictor.band
    if len(band.outputs[extreme.block].models) <= 3 or len(x) <= 2 * _PILOT:
        return extreme.bounds(x)
    widths = extreme.widths(x)
    widths = widths + np.median(widths) + 1e-300  # near a run, the fold that lacks it is wider
    # An outlier widens the band by its residual, which says nothing of the other points.
    near = band.observed[extreme.block].near_outliers(x)
    values, known, wanted = np.array([mean, mean]), np.zeros(len(x), bool), (np.arange(len(x)) < _PILOT) | near
    while wanted.any():
        values[:, wanted] = extreme.bounds(x[wanted])
        known |= wanted
        margin = _MARGIN * np.max(np.abs(values - mean) / widths * ~near) * widths
        wanted = ~known & (matters(mean - margin, mean) | matters(mean, mean + margin))
    return values
