"""Runs that sit on a physical limit. Each says only that a smooth latent value lies beyond it (Tobin, 1958)."""

from dataclasses import replace

import numpy as np
from scipy.special import erfcx

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Mask, landed
from uqbands.numerics.outliers import MIN_RESULTS
from uqbands.protocols import Runs


def _on_limits(runs: Runs) -> Mask:
    return (runs.y <= runs.limits[0]) | (runs.y >= runs.limits[1])


def censored_runs(runs: Runs) -> Mask:
    """Mark none if too few others are left to say how the output goes on."""
    censored = _on_limits(runs)
    return censored & (len(np.unique(runs.y[~censored])) >= MIN_RESULTS + 1)


def imputed(runs: Runs, censored: Mask, uncensored: Average) -> Runs:
    """Give those runs their expected latent values, under the process of the others and beyond their limit."""
    y, (mean, std) = runs.y.copy(), uncensored.predict_with_std(runs.x[censored])
    outward = np.where(y[censored] >= runs.limits[1], 1.0, -1.0)
    short = outward * (y[censored] - mean) / std
    y[censored] = mean + outward * std * np.sqrt(2 / np.pi) / erfcx(np.maximum(short, -30) / np.sqrt(2))
    return replace(runs, y=y)


def limit_margins(runs: Runs, left_out: Array) -> Array | None:
    """Return how near each limit a prediction must be, for as many runs to be put on it as are.

    An output that leaves its limit flat, or by a jump, has no smooth latent value, and the mean ripples around it.
    """
    if not _on_limits(runs).any():
        return None
    margins, y = np.zeros(2), runs.y.clip(*runs.limits)
    for side, inward in enumerate((1, -1)):
        heights = np.sort(inward * (left_out - runs.limits[side]))
        count = np.count_nonzero(y == runs.limits[side])
        if 2 <= count < len(y) and heights[count - 2] > 0:  # two runs on the limit are predicted off it
            margins[side] = heights[count - 1 : count + 1].mean()
    helps = limited_error(runs, landed(left_out, np.array(runs.limits), margins)) <= 1.1 * limited_error(runs, left_out)
    return margins * helps


def limited_error(runs: Runs, left_out: Array) -> float:
    return float(np.abs(left_out.clip(*runs.limits) - runs.y.clip(*runs.limits)).mean())
