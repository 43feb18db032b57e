"""From a band and a sample of the inputs' law to failure probabilities and output quantiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from math import ceil, log, log1p

import numpy as np

from uqbands.conformal.bounds import edge
from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.promise import LOWER, UPPER
from uqbands.conformal.ranks import conformal_mass, exact
from uqbands.data.options import check_choice, check_finite, check_probability
from uqbands.metrics.hits import binomial_upper_bound, coverage_interval
from uqbands.numerics.arrays import Array, Mask

from .rare.law import Law
from .rare.tails import tail_probability, tail_quantile
from .screening import screened_bounds
from .trials import Trials, trials_of

MOST_POINTS = 10_000_000
_MONTE_CARLO_SHARE = 0.05  # of a rigorous bound's risk; points are cheap and runs are not
_BRACKET_CONFIDENCE = 0.99
_FEWEST_HITS = 100  # with fewer Monte Carlo points in the tail, a rare-event sampler takes over


@dataclass(frozen=True, repr=False)
class Propagation:
    """A failure probability or an output quantile. It prints as plain sentences.

    Attributes
    ----------
    estimate : float
        From the metamodel alone.
    bracket : tuple of float
        From the band's two bounds, widened by the sampler's error. It is indicative: a band's misses can gather in
        the very tail that fails.
    bound : float or None
        The rigorous bound at `confidence`: the better of the band's and the runs' alone, each taken at half the risk.
        A crashed run counts as a failure, or as beyond the quantile. None if the runs are no random sample of the law.
    runs_only_bound : float or None
        Clopper and Pearson's bound, or Wilks' for a quantile, from the runs alone.
    confidence : float
    runs : int
        The held-out runs behind `bound`; 0 if it is `runs_only_bound`, as under CV+.
    runs_to_tighten : int
        The held-out runs that would bring the bound's probability to about twice the estimate's.
    crashed : int
        The crashed runs that the rigorous bounds count. The estimate and the bracket know nothing of them.
    beyond_runs : bool
        Whether no run reaches the threshold or the quantile, so that the estimate and the bracket are extrapolations.
    """

    estimate: float
    bracket: tuple[float, float]
    bound: float | None
    runs_only_bound: float | None
    confidence: float
    runs: int
    runs_to_tighten: int
    crashed: int
    beyond_runs: bool
    _subject: str
    _direction: str
    _remark: str  # why there is no bound, or why it is that of the runs alone
    _is_noisy: bool

    def __repr__(self) -> str:
        low, high = self.bracket
        lines = [
            f"{self._subject} is {self.estimate:.4g} by the metamodel.",
            f"The band brackets it in [{low:.4g}, {high:.4g}]. That is indicative, not guaranteed.",
        ]
        if self.beyond_runs:
            lines.append(
                "No run reaches that value, so both are extrapolations that no run has tested. For a checked answer, "
                "use uqbands.ReliabilityStudy, which places its runs there."
            )
        if self.crashed:
            lines.append(
                f"Both ignore the {self.crashed:,} run(s) that crashed, and are too hopeful if a crash is a failure."
            )
        if self.bound is None:
            return "\n".join([*lines, f"There is no rigorous bound: {self._remark}."])
        source = (
            f"from the runs, {self.runs} of which were held out"
            if self.runs
            else f"from the runs alone, since {self._remark}"
        )
        if np.isfinite(self.bound):
            lines.append(
                f"With {percent(self.confidence)} confidence it is {self._direction} {self.bound:.4g}, {source}."
            )
        else:
            lines.append(f"No finite bound has {percent(self.confidence)} confidence, {source}.")
        if self.crashed:
            lines.append("The rigorous bounds count each crashed run as a failure, beyond any value.")
        if self._is_noisy:
            lines.append("They are for runs as noisy as the design's, and the estimate for the noise-free value.")
        if self.bound < low if self._direction == "at most" else self.bound > high:
            lines.append(
                "That bound contradicts the band's own bracket, so trust neither: the runs may not follow this "
                "distribution, or the metamodel is wrong where it has no runs."
            )
        if not (self.crashed or self.beyond_runs) and self.runs < self.runs_to_tighten:
            lines.append(f"A tight bound would take about {self.runs_to_tighten:,} random runs, or a ReliabilityStudy.")
        return "\n".join([*lines, "Rigorous bounds assume runs drawn independently from this distribution."])


@dataclass(frozen=True, eq=False)
class Study:
    """One output at Monte Carlo `points`. `law` gives their law, or None if a rare-event sampler cannot use it."""

    predictor: Predictor
    output: int
    confidence: float
    points: Array
    law: Callable[[], Law | None]
    seed: int

    def __post_init__(self) -> None:
        check_probability("confidence", self.confidence)

    @cached_property
    def _trials(self) -> Trials:
        return trials_of(self.predictor, self.output, self.points)

    @cached_property
    def _mean(self) -> Array:
        return self.predictor.mean(self.points, [self.output])[:, 0]

    @cached_property
    def _two_sided(self) -> Predictor:
        return Predictor(self.predictor.band, replace(self.predictor.promise, side="both"))

    def _risks(self) -> tuple[float, float]:
        """Return the confidence of the Monte Carlo step, and that of each step that rests on runs."""
        risk, steps = (1 - self.confidence) / 2, 3 if len(self._trials.crashed_x) else 1
        return 1 - _MONTE_CARLO_SHARE * risk, 1 - (1 - _MONTE_CARLO_SHARE) * risk / steps

    def _curves(self, sign: int) -> list[Callable[[Array], Array]]:
        """Return the lower bound, the mean and the upper bound of `sign` times the output."""
        lower, upper = (
            lambda x, side=side: sign * self._two_sided.bound(x, side, [self.output])[:, 0]
            for side in (LOWER, UPPER)[::sign]
        )
        return [lower, lambda x: sign * self.predictor.mean(x, [self.output])[:, 0], upper]

    def _unseen(self, missed_crashes: Mask) -> float:
        """Bound the chance of a score above every held-out run's, or of a crash like those marked."""
        trials, each = self._trials, self._risks()[1]
        chance = binomial_upper_bound(0, len(trials.held_out), each)
        if crashes := len(missed_crashes):
            crashing = binomial_upper_bound(crashes, len(trials.readings[0]), each)
            chance += crashing * binomial_upper_bound(int(missed_crashes.sum()), crashes, each)
        return chance

    def _result(
        self,
        estimate: float,
        bracket: list[float],
        bounds: list[float | None],
        tail: float,
        subject: str,
        sign: int,
        beyond: bool,
    ) -> Propagation:
        return Propagation(
            estimate=estimate,
            bracket=(min(bracket), max(bracket)),
            bound=bounds[-1],
            runs_only_bound=bounds[0],
            confidence=self.confidence,
            runs=len(self._trials.held_out),
            runs_to_tighten=ceil(log(1 - self.confidence) / log1p(-min(max(tail, 1e-10), 0.5))),
            crashed=len(self._trials.crashed_x),
            beyond_runs=beyond,
            _subject=subject,
            _direction="at most" if sign > 0 else "at least",
            _remark=self._trials.remark,
            _is_noisy=self.predictor.design.has_errors,
        )

    def failure_probability(self, threshold: float, fails: str) -> Propagation:
        """P(failure) ≤ P(the bound at t fails) + P(a failure or a crash that the bound at t misses).

        With t the smallest that flags every held-out failure, missed failures lie past their largest score.
        """
        check_finite("threshold", threshold)
        check_choice("fails", fails, ("above", "below"))
        sign, side, size = (1, UPPER, len(self.points)) if fails == "above" else (-1, LOWER, len(self.points))
        design, trials = self.predictor.design, self._trials

        def failing(y: Array) -> Mask:
            return np.logical_not(sign * (y - threshold) <= 0)  # a crash is NaN

        def flagging_score(x: Array) -> Array:
            return self.predictor.intervals(x, self.output).uncut().scores(np.full(len(x), threshold))[side]

        def alone(confidence: float) -> float | None:
            each = (binomial_upper_bound(int(failing(y).sum()), len(y), confidence) for y in trials.readings)
            return max(each, default=None)

        estimate, bounds = float(failing(self._mean).mean()), [alone(self.confidence)]
        if estimate * size < _FEWEST_HITS and (law := self.law()) is not None:
            low, estimate, high = (
                tail_probability(curve, sign * threshold, law, self.seed, _BRACKET_CONFIDENCE)[end]
                for end, curve in enumerate(self._curves(sign))
            )
            bracket = [min(low, estimate), max(high, estimate)]
        else:
            ends = screened_bounds(
                self._two_sided, self.output, self.points, self._mean, lambda low, high: failing(low) != failing(high)
            )
            fewest, most = sorted(np.count_nonzero(failing(ends), axis=1).tolist())
            bracket = list(monte_carlo_bracket(fewest, most, size))
        if len(trials.held_out):
            failed = failing(design.y[trials.held_out, self.output])
            t = flagging_score(design.x[trials.held_out])[failed].max(initial=-np.inf)
            missed = np.logical_not(np.isfinite(trials.crashed_x).all(axis=1))
            if not missed.all():
                missed[~missed] = flagging_score(trials.crashed_x[~missed]) > t
            flagged = int(np.count_nonzero(flagging_score(self.points) <= t))
            by_band = binomial_upper_bound(flagged, size, self._risks()[0]) + self._unseen(missed)
            bounds.append(min(by_band, alone((1 + self.confidence) / 2) or 1.0))
        subject = f"P({design.output_names[self.output]} {'>' if sign > 0 else '<'} {threshold:g})"
        return self._result(
            estimate, bracket, bounds, estimate, subject, 1, not failing(design.y[:, self.output]).any()
        )

    def quantile(self, probability: float) -> Propagation:
        """If the bound at t misses a share ε at most, the output's p-quantile is within its (p + ε)-quantile."""
        check_probability("probability", probability)
        sign, side = (1, UPPER) if probability >= 0.5 else (-1, LOWER)
        level, each = max(probability, float(1 - exact(probability))), (1 + _BRACKET_CONFIDENCE) / 2
        design, trials = self.predictor.design, self._trials

        def lowest(values: Array) -> float:
            return -_wilks(-values, 1 - probability, each)

        def highest(values: Array) -> float:
            return _wilks(values, probability, each)

        def straddles(low: Array, high: Array) -> Mask:
            return (high >= lowest(low)) & (low <= highest(high))

        def alone(confidence: float) -> float:
            return max(_wilks(np.where(np.isnan(y), np.inf, sign * y), level, confidence) for y in trials.readings)

        bounds = [sign * alone(self.confidence) if trials.readings else None]
        if (1 - level) * len(self.points) < _FEWEST_HITS and (law := self.law()) is not None:
            low, estimate, high = (
                sign * tail_quantile(curve, law, 1 - level, self.seed, _BRACKET_CONFIDENCE)[end]
                for end, curve in enumerate(self._curves(sign))
            )
        else:
            lower, upper = screened_bounds(self._two_sided, self.output, self.points, self._mean, straddles)
            low, estimate, high = lowest(lower), sign * float(np.quantile(sign * self._mean, level)), highest(upper)
        if len(trials.held_out):
            held = self.predictor.intervals(design.x[trials.held_out], self.output)
            t = held.scores(design.y[trials.held_out, self.output])[side].max()
            edges = edge(self.predictor.intervals(self.points, self.output), side, t)
            edges = sign * self.predictor.limited(edges, self.output)
            unseen = self._unseen(np.ones(len(trials.crashed_x), bool))
            bounds.append(sign * min(_wilks(edges, level + unseen, self._risks()[0]), alone((1 + self.confidence) / 2)))
        subject = f"The {percent(probability)} quantile of {design.output_names[self.output]}"
        bracket = self.predictor.limited(np.array([low, estimate, high]), self.output).tolist()
        bounds = [own if own is None else float(self.predictor.limited(np.array(own), self.output)) for own in bounds]
        return self._result(
            estimate,
            bracket,
            bounds,
            (1 - level) / 2,
            subject,
            sign,
            bool((sign * (design.y[:, self.output] - estimate) < 0).all()),
        )


def monte_carlo_bracket(fewest: int, most: int, size: int) -> tuple[float, float]:
    """Return the probabilities of two counts, each moved outward by its sampling error."""
    (low, _), (_, high) = (coverage_interval(count, size, _BRACKET_CONFIDENCE) for count in (fewest, most))
    return low, high


def _wilks(values: Array, level: float, confidence: float) -> float:
    """Return the order statistic that lies above the `level` quantile with this confidence; infinity if none does."""
    rank = _wilks_rank(level, len(values), confidence)
    return float(np.partition(values, rank - 1)[rank - 1]) if rank <= len(values) else np.inf


@lru_cache(maxsize=8)
def _wilks_rank(level: float, count: int, confidence: float) -> int:
    return int(conformal_mass(Fraction(min(level, 1.0)), count, Fraction(confidence)))
