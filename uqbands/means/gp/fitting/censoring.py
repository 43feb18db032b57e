"""Runs that sit on a physical limit. Each says only that a smooth hidden value lies beyond it (Tobin, 1958)."""

from dataclasses import replace

import numpy as np
from scipy.special import erfcx

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Mask
from uqbands.protocols import Runs

_FEWEST_FREE = 6


def censored_runs(runs: Runs) -> Mask:
    """Mark none if too few others are left to say how the output goes on."""
    censored = (runs.y <= runs.limits[0]) | (runs.y >= runs.limits[1])
    return censored & (len(np.unique(runs.y[~censored])) >= _FEWEST_FREE)


def imputed(runs: Runs, censored: Mask, free_fit: Average) -> Runs:
    """Give those runs their expected hidden values, under the process of the others and beyond their limit."""
    y, (mean, deviation) = runs.y.copy(), free_fit.with_deviation(runs.x[censored])
    outward = np.where(y[censored] >= runs.limits[1], 1.0, -1.0)
    short = outward * (y[censored] - mean) / deviation
    y[censored] = mean + outward * deviation * np.sqrt(2 / np.pi) / erfcx(np.maximum(short, -30) / np.sqrt(2))
    return replace(runs, y=y)


def limited_error(runs: Runs, left_out: Array) -> float:
    return float(np.abs(left_out.clip(*runs.limits) - runs.y.clip(*runs.limits)).mean())
