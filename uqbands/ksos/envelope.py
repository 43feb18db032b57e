"""What the extent of the runs says of the band, whatever the model believes."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.outliers import far_runs
from uqbands.protocols import Runs

# A margin is twice the length of the runs' outer fifth, so a plateau gets little, within these shares of their range.
_TAIL_FACTOR, _TAIL, _MIN_MARGIN, _MAX_MARGIN = 2.0, 0.2, 0.02, 1.3
# For each unit of score, the envelope widens by so many typical half-widths, and this share of the range at most. Less
# would give a run beyond it a score that widens the band everywhere, and more would let huge scores carry it away.
_LEAK_WIDTHS, _MAX_LEAK = 10.0, 0.01
_OUTWARD = 0.8  # it raises the coverage of the extreme outputs, at next to no cost in score


@dataclass(frozen=True, eq=False)
class Envelope:
    """Two corrections to the intervals.

    They end `under` below the lowest run and `over` above the highest, or past the mean if that is farther: where the
    standard deviation is too small the scores are large, and elsewhere they would make an absurd band.

    A mean falls short of the extremes, so the outer side's squared width grows by `outward·s²/(1 + s²)`, where s is
    the mean's distance past a quartile of the runs, times a rate.
    """

    lowest: float
    highest: float
    under: float = np.inf
    over: float = np.inf
    leak: float = 1.0
    outward: float = 0.0
    low_quartile: float = 0.0
    low_rate: float = 0.0
    high_quartile: float = 0.0
    high_rate: float = 0.0
    # Saved bands may also widen with the distance from this box: (3, inputs), each one's two ends and a rate.
    box: Array = field(default_factory=lambda: np.empty((3, 0)))

    @classmethod
    def of(cls, runs: Runs, half_width: float) -> Self:
        """`half_width` is that of a typical interval, before calibration."""
        rising, inner = np.sort(runs.y[~far_runs(runs.y)]).tolist(), int(_TAIL * len(runs.y) + 0.5)
        lowest, highest = rising[0], rising[-1]
        if lowest == highest:
            return cls(lowest, highest)
        span, tails = highest - lowest, (rising[inner] - lowest, highest - rising[-1 - inner])
        under, over = (min(_MIN_MARGIN * span + _TAIL_FACTOR * tail, _MAX_MARGIN * span) for tail in tails)
        least, lower, upper, most = (rising[round(share * (len(rising) - 1))] for share in (0.05, 0.25, 0.75, 0.95))
        low_rate, high_rate = (1 / (tail + _MIN_MARGIN * span) for tail in (lower - least, most - upper))
        leak = min(_MAX_LEAK * span, _LEAK_WIDTHS * half_width)
        return cls(lowest, highest, under, over, leak, _OUTWARD, lower, low_rate, upper, high_rate)
