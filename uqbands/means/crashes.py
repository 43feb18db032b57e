"""Where runs fail: a process of the labels ±1, turned into a probability on runs left out.

This is the probabilistic least-squares classifier of Rasmussen and Williams (2006, section 6.5).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from uqbands.data.repeats import group_equal_rows
from uqbands.numerics.arrays import Array, Mask
from uqbands.protocols import Runs

from .gp.average import Average
from .gp.process import GaussianProcess

_PROCESS = GaussianProcess(warp=False)
_SUREST = 7.0  # in log-odds: a few hundred runs cannot show a chance under one in a thousand
_SLOPE_SPREAD = 3.0  # of its prior, which keeps a clean separation from giving certainty


@dataclass(frozen=True, eq=False)
class CrashModel:
    process: Average
    slope: float
    offset: float

    @classmethod
    def of(cls, features: Array, crashed: Mask, share_seen: float, seed: int) -> Self:
        """`share_seen` is that of the successful runs which are among these."""
        runs = Runs(features, np.where(crashed, 1.0, -1.0), group_equal_rows(features))
        process = _PROCESS.fit(runs, seed)
        mean, deviation = _PROCESS.held_out(process, runs, seed)
        terms, precision = np.column_stack([mean / deviation, np.ones(len(mean))]), np.diag([_SLOPE_SPREAD**-2, 0.01])
        weights = np.zeros(2)
        for _ in range(25):  # Newton's steps on the logistic likelihood
            chance = expit(terms @ weights)
            curvature = terms.T * (chance * (1 - chance)) @ terms + precision
            weights += np.linalg.solve(curvature, terms.T @ (crashed - chance) - precision @ weights).clip(-2, 2)
        # Left out, a run's own label lowers its prediction, so crashes at random give a negative slope.
        slope, offset = weights if weights[0] > 0 else (0.0, logit(crashed.mean()))
        return cls(process, float(slope), float(offset + np.log(share_seen)))

    def log_odds(self, features: Array) -> Array:
        mean, deviation = self.process.with_deviation(features)
        return self.offset + self.slope * mean / deviation

    def chance(self, features: Array) -> Array:
        return expit(self.log_odds(features).clip(-_SUREST, _SUREST))

    def relevance(self, features: int) -> Array:
        return self.process.relevance(features)
