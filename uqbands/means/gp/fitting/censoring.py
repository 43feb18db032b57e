"""Runs that sit on a physical limit. Each says only that a smooth hidden value lies beyond it (Tobin, 1958)."""

from dataclasses import replace

import numpy as np
from scipy.special import erfcx

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Mask, landed
from uqbands.protocols import Runs

_FEWEST_FREE = 6
_FEWEST_ASTRAY = 2


def on_limits(runs: Runs) -> Mask:
    return (runs.y <= runs.limits[0]) | (runs.y >= runs.limits[1])


def censored_runs(runs: Runs) -> Mask:
    """Mark none if too few others are left to say how the output goes on."""
    censored = on_limits(runs)
    return censored & (len(np.unique(runs.y[~censored])) >= _FEWEST_FREE)


def imputed(runs: Runs, censored: Mask, free_fit: Average) -> Runs:
    """Give those runs their expected hidden values, under the process of the others and beyond their limit."""
    y, (mean, std) = runs.y.copy(), free_fit.predict_with_std(runs.x[censored])
    outward = np.where(y[censored] >= runs.limits[1], 1.0, -1.0)
    short = outward * (y[censored] - mean) / std
    y[censored] = mean + outward * std * np.sqrt(2 / np.pi) / erfcx(np.maximum(short, -30) / np.sqrt(2))
    return replace(runs, y=y)


def limit_margins(runs: Runs, left_out: Array) -> Array:
    """Return how near each limit a prediction must be, for as many runs to be put on it as are.

    An output that leaves its limit flat, or by a jump, has no smooth hidden value, and the mean ripples around it.
    """
    margins, y = np.zeros(2), runs.y.clip(*runs.limits)
    for side, inward in enumerate((1, -1)):
        heights = np.sort(inward * (left_out - runs.limits[side]))
        count = np.count_nonzero(y == runs.limits[side])
        if _FEWEST_ASTRAY <= count < len(y) and heights[count - _FEWEST_ASTRAY] > 0:
            margins[side] = heights[count - 1 : count + 1].mean()
    helps = limited_error(runs, landed(left_out, np.array(runs.limits), margins)) <= 1.1 * limited_error(runs, left_out)
    return margins * helps


def limited_error(runs: Runs, left_out: Array) -> float:
    return float(np.abs(left_out.clip(*runs.limits) - runs.y.clip(*runs.limits)).mean())
