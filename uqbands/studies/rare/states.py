"""A model of the limit states, which are in series, and the critical zone that it draws around their failures."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logit, pdtrc

from uqbands.data.repeats import group_equal_rows
from uqbands.means.crashes import CrashModel
from uqbands.means.gp.average import Average
from uqbands.means.gp.process import GaussianProcess
from uqbands.means.gp.stack import ProcessStack
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.protocols import Prediction, Runs

REACH = 3.0  # in deviations
_PROCESS, _INTERPOLANT = GaussianProcess(), GaussianProcess(warp=False, noise=0.0)
_DOUBTFUL = 0.1  # the chance of a crash or a collapse at which the zone starts
_JOINED, _NEIGHBOURS, _CLUSTERED = 3, 6, 0.02  # neighbours in the test, and in all; the test's level
_SPOILED = 3.0  # times the other runs' errors
_USUAL, _USUAL_SCORE = 0.8, 1.28  # a quantile of the normal law's size


@dataclass(frozen=True, eq=False)
class Limits:
    """A run fails if any output is beyond its threshold, on the side of its sign."""

    thresholds: Array
    signs: Array
    crashes_fail: bool

    def excess(self, y: Array) -> Array:
        return self.signs * (y - self.thresholds)

    def passed(self, y: Array) -> Mask:
        """Mark the runs that are past a threshold. A NaN is past none."""
        return np.asarray((self.excess(y) > 0).any(axis=1))


@dataclass(frozen=True, eq=False)
class Region:
    """Where runs crash or leap past the threshold, which no smooth process can describe."""

    model: CrashModel
    doubt: float  # the deviation of its log-odds
    of_crashes: bool
    fails: bool

    @classmethod
    def of(cls, model: CrashModel, inside: Array, of_crashes: bool, fails: bool) -> Self:
        """The zone holds every run that was seen `inside`. If they strike anywhere, it is everywhere."""
        start = min(_DOUBTFUL, 0.9 * model.chance(inside).min())
        return cls(model, float(-logit(max(start, 1e-9)) / REACH), of_crashes, fails)

    def may_hold(self, x: Array) -> Mask:
        return self.model.log_odds(x) + REACH * self.doubt >= 0

    def applied(self, heights: Array, x: Array, reaches: tuple[float, ...]) -> Array:
        odds, more = self.model.log_odds(x), self.doubt * np.array(reaches)[:, None]
        return np.maximum(heights, (odds + more) / 10) if self.fails else np.minimum(heights, (more - odds) / 10)


def _are_clustered(crashed: Mask, nearest: Indices) -> bool:
    """Tell whether crashes have crashes for neighbours more often than chance explains: a join-count test."""
    runs, count = len(crashed), np.count_nonzero(crashed)
    joins = np.column_stack([np.repeat(np.arange(runs), nearest.shape[1]), nearest.ravel()])
    joins = np.unique(np.sort(joins, axis=1), axis=0)
    by_chance = len(joins) * count * (count - 1) / (runs * (runs - 1))
    return bool((both := np.count_nonzero(crashed[joins].all(axis=1))) and pdtrc(both - 1, by_chance) < _CLUSTERED)


def in_crash_region(u: Array, crashed: Mask, is_tested: bool) -> Mask:
    """Mark the crashes that lie together. Until it `is_tested`, they need not do so beyond chance.

    Cross-validation would not do: the study puts its runs on the region's very edge, where none can be predicted.
    """
    if not crashed.any():
        return crashed
    nearest = np.argsort(cdist(u, u) - np.eye(len(u)), axis=1, kind="stable")[:, 1 : _NEIGHBOURS + 1]
    return crashed & crashed[nearest].any(axis=1) & (not is_tested or _are_clustered(crashed, nearest[:, :_JOINED]))


def _beyond_a_gap(excess: Array) -> Mask:
    """Mark the failures that lie farther from the other runs than those do from each other."""
    rising = np.sort(excess)
    is_gap = (np.diff(rising) > rising[:-1] - rising[0]) & (rising[1:] > 0)
    is_gap[: len(rising) // 4] = False
    return excess > rising[is_gap.argmax()] if is_gap.any() else np.zeros(len(excess), bool)


def _following(runs: Runs, excess: Array, seed: int) -> Average:
    """A warp and a noise can explain away the few runs on a narrow peak, and those are what the study is after."""
    fitted = _PROCESS.regress(runs, seed)
    mean, std = fitted.predict_with_std(runs.x)
    errors = np.abs(mean - runs.y)
    is_ignoring = errors.max() > np.ptp(runs.y) / 2 or (errors > excess + REACH * std)[excess > 0].any()
    return _INTERPOLANT.regress(runs, seed) if is_ignoring else fitted


def _smooth_part(runs: Runs, excess: Array, seed: int) -> tuple[Average, Prediction, Mask]:
    """Return a process, its left-out values, and its runs: all but those of a collapse, which would spoil it."""
    whole, kept = _following(runs, excess, seed), ~_beyond_a_gap(excess)
    left_out = whole.leave_one_out(runs.x)
    if not kept.all():
        part = _following(rest := runs.subset(kept), excess[kept], seed)
        own = part.leave_one_out(rest.x)
        if _SPOILED * np.abs(own.mean - rest.y).mean() < np.abs(left_out.mean - runs.y)[kept].mean():
            return part, own, kept
    return whole, left_out, np.ones(len(kept), bool)


@dataclass(frozen=True, eq=False)
class States:
    """`gains` multiply the processes' deviations, and `scales` make the outputs comparable."""

    limits: Limits
    processes: tuple[Average, ...]
    gains: Array
    scales: Array
    regions: tuple[Region, ...]

    @classmethod
    def of(cls, limits: Limits, x: Array, y: Array, seed: int) -> Self:
        """`y` is NaN for the runs from which to learn a crash region."""
        crashed = np.asarray(np.isnan(y).any(axis=1))
        groups, collapsed = group_equal_rows(x[~crashed]), np.zeros(np.count_nonzero(~crashed), bool)
        processes, gains, scales = [], [], []
        for values, excess in zip(y[~crashed].T, limits.excess(y[~crashed]).T, strict=True):
            fitted, (mean, std), kept = _smooth_part(Runs(x[~crashed], values, groups), excess, seed)
            near = np.abs(excess[kept]) <= np.median(np.abs(excess[kept]))
            usual = np.quantile(np.abs((values[kept] - mean) / std)[near], _USUAL) / _USUAL_SCORE
            processes.append(fitted)
            gains.append(0.0 if fitted.is_constant else max(usual, 1.0))
            scales.append(values[kept].std() if np.ptp(values[kept]) else np.abs(excess[kept]).max() / 10 or 1.0)
            collapsed |= ~kept
        regions = []
        if collapsed.any():
            regions.append(Region.of(CrashModel.of(x[~crashed], collapsed, seed), x[~crashed][collapsed], False, True))
        if crashed.any():
            regions.append(Region.of(CrashModel.of(x, crashed, seed), x[crashed], True, limits.crashes_fail))
        return cls(limits, tuple(processes), np.array(gains), np.array(scales), tuple(regions))

    def explains_crash(self, x: Array) -> Mask:
        explained = np.zeros(len(x), bool)
        for region in self.regions:
            explained |= region.of_crashes and region.may_hold(x)
        return explained

    def with_crashes_safe(self) -> Self:
        return replace(self, regions=tuple(replace(own, fails=not own.of_crashes) for own in self.regions))

    @cached_property
    def _stack(self) -> ProcessStack:
        return ProcessStack(self.processes)

    def predict(self, x: Array) -> Array:
        return self._stack.predict(x).T

    def heights(self, x: Array, reaches: tuple[float, ...]) -> Array:
        """Return how far past failure each point is, with each of these many deviations added: (reaches, points)."""
        means, stds = self._stack.predict_with_std(x) if any(reaches) else (self._stack.predict(x), 0.0)
        excess, doubt = self.limits.excess(means.T), np.transpose(stds) * self.gains
        heights = np.array([((excess + reach * doubt) / self.scales).max(axis=1) for reach in reaches]) - 1e-300
        for region in self.regions:
            heights = region.applied(heights, x, reaches)
        return heights

    def doubt(self, x: Array) -> Array:
        """Return by how many deviations the model is sure of each point's side."""
        mean, raised = self.heights(x, (0.0, 1.0))
        return np.abs(mean) / (raised - mean + 1e-100)
