"""A model of the limit states, which are in series, and the critical zone that it draws around their failures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit

from uqbands.data.repeats import group_equal_rows
from uqbands.means.crashes import CrashModel
from uqbands.means.gp.average import Average
from uqbands.means.gp.process import GaussianProcess
from uqbands.means.gp.stack import ProcessStack
from uqbands.numerics.arrays import Array, Mask
from uqbands.protocols import Runs

REACH = 3.0  # in deviations
_PROCESS = GaussianProcess()
_DOUBTFUL_CRASH = 0.1  # the chance at which the zone starts
_USUAL, _USUAL_SCORE = 0.8, 1.28  # a quantile of the normal law's size


@dataclass(frozen=True, eq=False)
class Limits:
    """A run fails if any output is beyond its threshold, on the side of its sign."""

    thresholds: Array
    signs: Array
    crashes_fail: bool

    def excess(self, y: Array) -> Array:
        return self.signs * (y - self.thresholds)

    def failing(self, y: Array) -> Mask:
        crashed = np.isnan(y).any(axis=1)
        return np.asarray((self.excess(y) > 0).any(axis=1) | (crashed & self.crashes_fail))


@dataclass(frozen=True, eq=False)
class States:
    """`gains` multiply the processes' deviations, and `scales` make the outputs comparable."""

    limits: Limits
    processes: tuple[Average, ...]
    gains: Array
    scales: Array
    crashes: CrashModel | None
    crash_doubt: float  # the deviation of the crash's log-odds

    @classmethod
    def of(cls, limits: Limits, x: Array, y: Array, seed: int) -> Self:
        processes, gains, crashed = [], [], np.asarray(np.isnan(y).any(axis=1))
        groups = group_equal_rows(x[~crashed])
        for values, excess in zip(y[~crashed].T, limits.excess(y[~crashed]).T, strict=True):
            runs = Runs(x[~crashed], values, groups)
            processes.append(fitted := _PROCESS.fit(runs, seed))
            mean, deviation = _PROCESS.held_out(fitted, runs, seed)
            near = np.abs(excess) <= np.median(np.abs(excess))
            usual = np.quantile(np.abs((values - mean) / deviation)[near], _USUAL) / _USUAL_SCORE
            gains.append(0.0 if fitted.is_constant else max(usual, 1.0))
        crashes = CrashModel.of(x, crashed, 1.0, seed) if crashed.any() else None
        # The zone holds every crash that was seen. If they strike anywhere, it is everywhere.
        start = _DOUBTFUL_CRASH if crashes is None else min(_DOUBTFUL_CRASH, 0.9 * crashes.chance(x[crashed]).min())
        scales = np.where(np.ptp(y[~crashed], axis=0) > 0, y[~crashed].std(axis=0), 1.0)
        return cls(limits, tuple(processes), np.array(gains), scales, crashes, float(-logit(max(start, 1e-9)) / REACH))

    @cached_property
    def _stack(self) -> ProcessStack:
        return ProcessStack(self.processes)

    def predict(self, x: Array) -> Array:
        return self._stack.predict(x).T

    def heights(self, x: Array, reaches: tuple[float, ...]) -> Array:
        """Return how far past failure each point is, with each of these many deviations added: (reaches, points)."""
        means, deviations = self._stack.with_deviation(x) if any(reaches) else (self._stack.predict(x), 0.0)
        excess, doubt = self.limits.excess(means.T), np.transpose(deviations) * self.gains
        heights = np.array([((excess + reach * doubt) / self.scales).max(axis=1) for reach in reaches]) - 1e-300
        if self.crashes is None:
            return heights
        odds, more = self.crashes.log_odds(x), self.crash_doubt * np.array(reaches)[:, None]
        return (
            np.maximum(heights, (odds + more) / 10)
            if self.limits.crashes_fail
            else np.minimum(heights, (more - odds) / 10)
        )

    def doubt(self, x: Array) -> Array:
        """Return by how many deviations the model is sure of each point's side."""
        mean, raised = self.heights(x, (0.0, 1.0))
        return np.abs(mean) / (raised - mean + 1e-100)
