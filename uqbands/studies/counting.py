"""What the runs themselves say of a probability: which are independent draws, and how they correct the mean.

The mean's misjudgements on the runs correct what it says of the whole law. This is prediction-powered inference
(Angelopoulos et al., 2023; with folds, Zrnic and Candès, 2024). Values are signed, so that a failure lies above its
threshold.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.guarantee import why_unproven
from uqbands.conformal.predictor import Predictor
from uqbands.data.repeats import identical_rows, one_of_each
from uqbands.data.run_log import Purpose, State
from uqbands.data.runs import Outcome, Role
from uqbands.metrics import coverage_interval
from uqbands.numerics.arrays import Array, Indices, Mask

from .extreme import Extreme
from .laws import follow_law

_NO_SAMPLE = "the runs are not a random sample of this distribution"
_BUMP_POINTS = 20_000


class Trials(NamedTuple):
    """The runs that a rigorous bound may rest on: independent draws from the study's law, crashes included.

    A bound from the runs alone must hold on each of the `readings`: one run a group and, if they differ, every row.
    Each has the values of the study's `Extreme`, with NaN for a crash. There is none unless the runs follow the law.
    """

    readings: list[Array]
    weights: Array  # of each used run: the independent draws that it stands for
    held_out: Indices  # the runs of the first reading that the model never saw
    crashed_x: Array
    remark: str  # why there is no reading, or no run held out


def _crashed_last_runs(band: Band) -> Mask:
    """Mark those of a study's rows. They were drawn at random, though only the ones that succeed are set aside."""
    table = band.design.table
    if band.additions is None or band.design.is_pooled:
        return np.zeros(len(table), bool)
    drawn = (log := band.additions.log).x[(log.roles == Purpose.CHECK) & log.among(State.CRASHED)]
    return (table.outcomes == Outcome.FAILED) & identical_rows(drawn, table.x)


def trials_of(extreme: Extreme, points: Array) -> Trials:
    design = extreme.predictor.design
    table, points = design.table, design.canonical(points)
    pools = [(table.roles != Role.ADAPTIVE) | _crashed_last_runs(extreme.predictor.band)]
    if (given := table.roles == Role.GIVEN).any():
        pools = [*pools, given] if design.is_random_sample(pools[0] & ~given) else [given]
    for pool in pools if design.pattern.flaw is None else ():
        if (trials := _trials_among(extreme, points, pool)).readings:
            return trials
    crashed = table.x[pools[0] & (table.outcomes == Outcome.FAILED)]
    return Trials([], np.zeros(len(design.x)), np.empty(0, np.intp), crashed, _NO_SAMPLE)


def _trials_among(extreme: Extreme, points: Array, pool: Mask) -> Trials:
    predictor = extreme.predictor
    design, plan, table = predictor.design, predictor.band.plan, predictor.design.table
    in_pool, crashes = pool[table.outcomes == Outcome.USED], table[pool & (table.outcomes == Outcome.FAILED)]
    # A group has crashed if any of its rows has.
    drawn = plan.representatives[in_pool[plan.representatives]]
    drawn = drawn[~np.isin(design.runs.groups[drawn], crashes.groups)]
    samples = [(drawn, crashes.x[one_of_each(crashes.groups, 0)])]
    if plan.frequencies is not None:
        samples.append((np.repeat(np.flatnonzero(in_pool), design.runs.counts[in_pool]), crashes.x))

    def predictions(x: Array) -> Array:
        """A mean meets a plateau at the runs and ripples between them. Blurred by its error, it is alike at both."""
        errors = (extreme.at_runs - extreme.means_at_runs)[plan.calibrating]
        noise = np.random.default_rng(len(x)).normal(size=(len(x), 1))
        return extreme.mean(x)[:, None] + 2 * np.mean(np.abs(errors)) * noise

    # Every row of a group counts for its share, or else for itself.
    shares = np.isin(design.groups, design.groups[drawn]) / np.bincount(design.groups)[design.groups]
    readings, weights = [], shares
    for (runs, crashed), draws in zip(samples, (shares, 1.0 * design.runs.counts * in_pool), strict=False):
        x = np.vstack([design.x[runs], crashed[np.isfinite(crashed).all(axis=1)]])
        if follow_law(x, points, predictions):
            readings.append(np.append(extreme.at_runs[runs], np.full(len(crashed), np.nan)))
            weights = draws

    remark = ""
    if not plan.calibration.holds_runs_out:
        remark = "the band sets none aside"
    elif why_unproven(predictor) is not None:
        remark = "the band has no guarantee"
    elif plan.frequencies is not None:
        remark = "some runs weigh more than others"
    held_out = drawn[:0] if remark else np.intersect1d(drawn, plan.calibrating)
    # Where a group's inputs differ, those of one crashed row do not place it.
    crashed = samples[0][1] if design.pattern.grouping == "inputs" else np.full_like(samples[0][1], np.nan)
    return Trials(readings, weights, held_out, crashed, remark or "none is held out")


class Estimate(NamedTuple):
    """A figure, and the bracket around it."""

    estimate: float
    bracket: tuple[float, float]

    def reaching(self, low: float, high: float) -> Estimate:
        """Move the estimate toward this interval, as far as its bracket goes. Then stretch the bracket to meet it."""
        estimate = min(max(min(max(self.estimate, low), high), self.bracket[0]), self.bracket[1])
        return Estimate(estimate, (min(self.bracket[0], high), max(self.bracket[1], low)))

    def holding(self, low: float, high: float) -> Estimate:
        return Estimate(self.estimate, (min(self.bracket[0], low), max(self.bracket[1], high)))


def either(one: float, other: float) -> float:
    """Return the probability that at least one of two independent events occurs."""
    return one + other - one * other


def _weight_above(values: Array, weights: Array, thresholds: Array) -> Array:
    order = np.argsort(values)
    return np.append(np.cumsum(weights[order][::-1])[::-1], 0)[values[order].searchsorted(thresholds, "right")]


@dataclass(frozen=True, eq=False)
class RunCounts:
    """The runs that succeeded, each with its prediction by a model that did not see it, where there is one.

    A run's weight is the number of independent draws that it stands for, out of `size`.
    """

    values: Array
    predictions: Array
    weights: Array
    size: int
    is_outlier: Mask
    confidence: float

    @classmethod
    def of(cls, extreme: Extreme, trials: Trials, points: Array, confidence: float) -> Self:
        """An outlier that is no random draw stands for the probability of its bump, among these `points`."""
        design, observed = extreme.predictor.design, extreme.predictor.band.observed[extreme.block]
        weights, size = trials.weights.copy(), round(trials.weights.sum()) or design.group_count
        is_outlier = np.isin(np.arange(len(weights)), observed.outliers)
        if (bumps := observed.bumps(points[:_BUMP_POINTS])) is not None:
            weights[is_outlier] = np.where(weights[is_outlier], weights[is_outlier], size * bumps.mean(axis=0))
        if design.has_errors:  # the estimate is for the noise-free value
            weights *= is_outlier
        return cls(extreme.at_runs, extreme.means_at_runs, weights, size, is_outlier, confidence)

    def _misjudged(self, thresholds: Array, among: Mask) -> tuple[Array, Array]:
        """Return the weights of the failures that the mean takes for safe, and of the reverse."""
        pairs = self.values, self.predictions, np.minimum(self.values, self.predictions)
        failing, predicted, both = (_weight_above(values[among], self.weights[among], thresholds) for values in pairs)
        return (failing - both).round(9), (predicted - both).round(9)

    def correction(self, thresholds: Array) -> Array:
        """An outlier counts in full. The other runs' net error is shrunk by its own variance, as James and Stein's is.

        Unshrunk, one run that happens to lie next to the threshold would move an accurate estimate by 1/n.
        """
        missed, false = self._misjudged(thresholds, ~self.is_outlier)
        net = missed - false
        shrunk = net * np.maximum(1 - (missed + false) / np.maximum(net**2, 1e-300), 0)
        return (shrunk + np.subtract(*self._misjudged(thresholds, self.is_outlier))) / self.size

    def allowances(self, thresholds: Array) -> Array:
        """Return (2, thresholds): how far down, and how far up, points like the outliers may move a probability."""
        counts, places = np.unique(self._misjudged(thresholds, self.is_outlier)[::-1], return_inverse=True)
        highest = [coverage_interval(count, self.size, self.confidence)[1] if count else 0.0 for count in counts]
        return np.take(highest, places).reshape(2, -1) * [[-1], [1]]

    def probability(self, threshold: float, model: Estimate) -> Estimate:
        at = np.array([threshold])
        estimate = float(np.clip(model.estimate + self.correction(at)[0], 0, 1))
        low, high = np.clip(model.bracket + self.allowances(at)[:, 0], 0, 1).tolist()
        missed = float(self._misjudged(at, self.is_outlier)[0][0])
        low = max(low, coverage_interval(missed, self.size, self.confidence)[0]) if missed >= 1 else low
        return Estimate(estimate, (min(low, estimate), max(high, estimate)))

    def quantile(self, tail: float, model: Estimate, sample: Array) -> Estimate:
        """Move a quantile of the mean as the corrections move that of its `sample`, which is empty for a rare tail."""
        thresholds = np.unique(np.concatenate([sample, self.values, self.predictions]))
        above = _weight_above(sample, np.full(len(sample), 1 / max(len(sample), 1)), thresholds)

        def crossing(shift: Array | float) -> float:
            past = np.flatnonzero(above + shift > tail)
            if len(sample):
                return float(thresholds[min(len(past), len(thresholds) - 1)])
            return max(float(thresholds[past[-1] + 1]) if len(past) else -np.inf, model.estimate)

        down, up = self.allowances(thresholds)
        move, low, high = (crossing(shift) - crossing(0.0) for shift in (self.correction(thresholds), down, up))
        estimate = model.estimate + move
        # One side of the band's bracket may hold the outliers' bumps already, so the other gives its usual half-width.
        half_width = float(np.abs(np.subtract(model.bracket, model.estimate)).min())
        ends = model.estimate + low - half_width, model.estimate + high + half_width, estimate, *model.bracket
        return Estimate(estimate, (min(ends), max(ends)))

    def failures(self, threshold: float) -> tuple[int, int]:
        """Count the runs that fail, and those of them that the mean takes for safe."""
        failing = self.values > threshold
        return int(failing.sum()), int(np.sum(failing & (self.predictions <= threshold)))


def within_the_runs_interval(found: Estimate, failing: list[Mask], confidence: float) -> Estimate:
    """No bracket may lie wholly outside Clopper and Pearson's interval, on each reading of the runs."""
    for failed in failing:
        found = found.reaching(*coverage_interval(int(failed.sum()), len(failed), confidence))
    return found


class Crashing(NamedTuple):
    """The chance of a crash under a law, its upper confidence bound, and the law's points that would succeed."""

    chance: float
    most: float
    points: Array
    has_region: bool

    @classmethod
    def of(cls, predictor: Predictor, trials: Trials, points: Array, confidence: float) -> Self:
        crashes, count = predictor.band.crashes, predictor.design.group_count + len(trials.crashed_x)
        if not len(predictor.design.rows_of(Outcome.FAILED)):
            return cls(0.0, 0.0, points, False)
        has_region = crashes is not None and crashes.has_region
        chances = predictor.crash_chance(points if has_region else points[:1])
        chance = float(chances.mean())
        if trials.readings and len(trials.crashed_x):
            chance, count = float(np.isnan(trials.readings[-1]).mean()), len(trials.readings[-1])
        succeeding = points[np.random.default_rng(0).uniform(size=len(points)) >= chances] if has_region else points
        most = coverage_interval(chance * count, count, confidence)[1]
        return cls(chance, most, succeeding if len(succeeding) else points, has_region)

    def probabilities(
        self, found: Estimate, readings: list[Array], threshold: float, confidence: float
    ) -> tuple[Estimate, Estimate | None]:
        """From the model's figure for runs that succeed, return that for all runs and, if any crashed, that one too.

        The estimate counts a crash as a failure. The bracket's lower end counts it as safe.
        """
        failing = [values[~np.isnan(values)] > threshold for values in readings]
        found = within_the_runs_interval(found, failing, confidence)
        if not self.most:
            return found, None
        for failed in failing if self.has_region else ():  # its edge is too unsure to say more than the runs do
            found = found.holding(*coverage_interval(int(failed.sum()), len(failed), confidence))
        low, high = found.bracket
        whole = Estimate(either(self.chance, found.estimate), ((1 - self.most) * low, either(self.most, high)))
        return whole, found
