"""From a band and a sample of the inputs' law to failure probabilities and output quantiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from math import ceil, log, log1p
from typing import Any

import numpy as np

from uqbands.conformal.bounds import edge
from uqbands.conformal.guarantee import percent
from uqbands.conformal.ranking.promise import LOWER, UPPER
from uqbands.conformal.ranking.ranks import conformal_mass, exact
from uqbands.data.options import check_probability
from uqbands.data.runs import Outcome
from uqbands.data.table import digits_for
from uqbands.front_end import option
from uqbands.metrics import binomial_upper_bound, coverage_interval
from uqbands.numerics.arrays import Array, Mask

from .counting import Crashing, Estimate, RunCounts, Trials, trials_of
from .extreme import Extreme, screened_bounds
from .rare.law import Law
from .rare.sampler import tail_probability, tail_quantile

MAX_POINTS = 10_000_000
_MONTE_CARLO_SHARE = 0.05  # of a rigorous bound's risk; points are cheap and runs are not
_BRACKET_CONFIDENCE = 0.99
_RIPPLE = 0.01  # of the runs' range: a mean overshoots a plateau by so much
_MIN_HITS = 100  # with fewer Monte Carlo points in the tail, subset simulation takes over


@dataclass(frozen=True, repr=False)
class Propagation:
    """A failure probability or an output quantile. It prints as plain sentences.

    Attributes
    ----------
    estimate : float
        From the metamodel, corrected by the runs that it misjudges. A crash counts as a failure, or as beyond the
        quantile, which is then infinite if enough runs crash.
    bracket : tuple of float
        From the band's two bounds, widened by the sampler's error and by the runs that stand out. One end counts a
        crash as safe. It is indicative: a band's misses can gather in the very tail that fails.
    among_successes : tuple of a float and a bracket, or None
        If runs crashed, the estimate and the bracket for runs that succeed.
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
        The runs that crashed.
    failed_runs : int
        The runs that lie past the threshold, or past the quantile's estimate.
    beyond_runs : bool
        Whether no run reaches the threshold or the quantile, so that the estimate and the bracket are extrapolations.
    """

    estimate: float
    bracket: tuple[float, float]
    among_successes: Estimate | None
    bound: float | None
    runs_only_bound: float | None
    confidence: float
    runs: int
    runs_to_tighten: int
    crashed: int
    failed_runs: int
    beyond_runs: bool
    _on_the_runs: str
    _subject: str
    _direction: str
    _remark: str  # why there is no bound, or why it is that of the runs alone
    _is_noisy: bool
    _is_probability: bool = False
    _digits: int = 4

    def __repr__(self) -> str:
        return "\n".join([*self._on_the_estimate(), *self._on_the_bound()])

    def _on_the_estimate(self) -> Iterator[str]:
        (low, high), counted = self.bracket, ", if a crash counts as a failure" if self.crashed else ""
        form = f".{self._digits}g"
        yield f"{self._subject} is {self.estimate:{form}} by the metamodel and the runs{counted}."
        yield f"The band brackets it in [{low:{form}}, {high:{form}}]. That is indicative, not guaranteed."
        if self.among_successes is not None:
            estimate, (low, high) = self.among_successes
            yield (
                f"{self.crashed:,} run(s) crashed, and the bracket allows for a crash being a failure or safe. Among "
                f"runs that succeed it is {estimate:{form}}, in [{low:{form}}, {high:{form}}]."
            )
        if self.beyond_runs:
            yield (
                "No run reaches that value, so these are extrapolations that no run has tested. For a checked answer, "
                f"use {option('uqbands.ReliabilityStudy')}, which places its runs there."
            )
        else:
            yield self._on_the_runs

    def _on_the_bound(self) -> Iterator[str]:
        if self.bound is None:
            yield f"There is no rigorous bound: {self._remark}."
            return
        share, study = percent(self.confidence), option("uqbands.ReliabilityStudy")
        runs = f"runs, {self.runs} of which were held out" if self.runs else f"runs alone, since {self._remark}"
        if np.isfinite(self.bound):
            yield f"With {share} confidence it is {self._direction} {self.bound:.{self._digits}g}, from the {runs}."
        else:
            yield f"No finite bound has {share} confidence, from the {runs}."
        if self.crashed:
            yield "The rigorous bounds count each crashed run as a failure, beyond any value."
        if self._is_noisy:
            yield "They are for runs as noisy as the design's, and the estimate for the noise-free value."
        if self.bound < self.estimate if self._direction == "at most" else self.bound > self.estimate:
            yield (
                "That bound contradicts the estimate, so trust neither: the runs may not follow this "
                "distribution, or the metamodel is wrong where it has no runs."
            )
        is_tight = self._is_probability and self.bound <= 2 * self.estimate
        if not (self.crashed or self.beyond_runs or is_tight) and self.runs < self.runs_to_tighten:
            yield f"A tight bound would take about {self.runs_to_tighten:,} held-out runs, or {study}."
        yield "Rigorous bounds assume runs drawn independently from this distribution."


@dataclass(frozen=True, eq=False)
class Study:
    """A signed output at Monte Carlo `points`. `law` gives their law, or None if subset simulation cannot use it."""

    extreme: Extreme
    confidence: float
    points: Array
    law: Callable[[], Law | None]
    seed: int

    def __post_init__(self) -> None:
        check_probability("confidence", self.confidence)

    @cached_property
    def _trials(self) -> Trials:
        return trials_of(self.extreme, self.points)

    @cached_property
    def _crashing(self) -> Crashing:
        return Crashing.of(self.extreme.predictor, self._trials, self.points, self.confidence)

    @cached_property
    def _mean(self) -> Array:
        """At the points that would succeed."""
        return self.extreme.mean(self._crashing.points)

    @cached_property
    def _counts(self) -> RunCounts:
        return RunCounts.of(self.extreme, self._trials, self._crashing.points, self.confidence)

    @property
    def _name(self) -> str:
        return self.extreme.predictor.design.output_names[self.extreme.output]

    def _bounds(self, matters: Callable[[Array, Array], Mask]) -> Array:
        return screened_bounds(self.extreme, self._crashing.points, self._mean, matters)

    def _risks(self) -> tuple[float, float]:
        """Return the confidence of the Monte Carlo step, and that of each step that rests on runs."""
        risk, steps = (1 - self.confidence) / 2, 3 if len(self._trials.crashed_x) else 1
        return 1 - _MONTE_CARLO_SHARE * risk, 1 - (1 - _MONTE_CARLO_SHARE) * risk / steps

    def _rare(self, sampler: Callable[[Callable[[Array], Array]], Any]) -> Estimate:
        """Apply a sampler to the lower bound, the mean and the upper bound. It gives a low, a best and a high value."""
        extreme = self.extreme

        def succeeding(values: Array, x: Array) -> Array:
            crashes = self._crashing.has_region and extreme.predictor.likely_to_crash(x)
            return np.where(crashes, -np.inf, values)

        low = sampler(lambda x: succeeding(extreme.sampled_bound(x, LOWER), x))[0]
        estimate = sampler(lambda x: succeeding(extreme.mean(x), x))[1]
        high = sampler(lambda x: extreme.sampled_bound(x, UPPER))[2]
        return Estimate(estimate, (min(low, estimate), max(high, estimate)))

    def _unseen(self, missed_crashes: Mask) -> float:
        """Bound the chance of a score above every held-out run's, or of a crash like those marked."""
        trials, each = self._trials, self._risks()[1]
        chance = binomial_upper_bound(0, len(trials.held_out), each)
        if crashes := len(missed_crashes):
            crashing = binomial_upper_bound(crashes, len(trials.readings[0]), each)
            chance += crashing * binomial_upper_bound(int(missed_crashes.sum()), crashes, each)
        return chance

    def _result(
        self, found: Estimate, among_successes: Estimate | None, bounds: list[float | None], tail: float, **words: Any
    ) -> Propagation:
        design = self.extreme.predictor.design
        return Propagation(
            *found,
            among_successes,
            bound=bounds[-1],
            runs_only_bound=bounds[0],
            confidence=self.confidence,
            runs=len(self._trials.held_out) if len(bounds) > 1 else 0,
            runs_to_tighten=ceil(log(1 - self.confidence) / log1p(-min(max(tail, 1e-10), 0.5))),
            crashed=len(design.rows_of(Outcome.FAILED)),
            _is_noisy=design.has_errors,
            **words,
        )

    def _on_the_runs(self, threshold: float, verb: str) -> str:
        failures, missed = self._counts.failures(threshold)
        by_the_mean = f" The metamodel alone would miss {missed:,} of them." if missed else ""
        chosen = np.count_nonzero(self.extreme.predictor.design.adaptive)
        apart = f" The {chosen:,} runs that were chosen are no random sample, so no rigorous bound counts them."
        counts = f"Of the {len(self._counts.values):,} runs that gave a result, {failures:,} {verb}."
        return counts + by_the_mean + apart * bool(chosen)

    def _model_probability(self, threshold: float) -> Estimate:
        """Return the band's figures, for runs that succeed."""
        hits, size = int(np.count_nonzero(self._mean > threshold)), len(self._mean)
        if hits < _MIN_HITS and (law := self.law()) is not None:
            options, factor = (threshold, law, self.seed, _BRACKET_CONFIDENCE), len(self.points) / size
            return self._rare(lambda curve: [factor * value for value in tail_probability(curve, *options)])
        bounds = self._bounds(lambda low, high: (low > threshold) != (high > threshold))
        counts = np.count_nonzero(bounds > threshold, axis=1)
        # Each count is moved outward by its sampling error.
        (low, _), (_, high) = (coverage_interval(int(count), size, _BRACKET_CONFIDENCE) for count in counts)
        return Estimate(hits / size, (low, high))

    def failure_probability(self, given: float) -> Propagation:
        """P(failure) ≤ P(the bound at t fails) + P(a failure or a crash that the bound at t misses).

        With t the smallest that flags every held-out failure, missed failures lie past their largest score.
        """
        extreme, trials, threshold = self.extreme, self._trials, self.extreme.sign * given

        def alone(confidence: float) -> float | None:
            failures = ((int(np.sum(~(y <= threshold))), len(y)) for y in trials.readings)  # a crash is NaN
            return max((binomial_upper_bound(*tally, confidence) for tally in failures), default=None)

        found = self._counts.probability(threshold, self._model_probability(threshold))
        bounds = [alone(self.confidence)]
        whole, among_successes = self._crashing.probabilities(found, trials.readings, threshold, self.confidence)
        if len(trials.held_out):
            scores = extreme.flagging_scores(extreme.predictor.design.x[trials.held_out], threshold)
            t = scores[extreme.at_runs[trials.held_out] > threshold].max(initial=-np.inf)
            missed = np.logical_not(np.isfinite(trials.crashed_x).all(axis=1))
            if not missed.all():
                missed[~missed] = extreme.flagging_scores(trials.crashed_x[~missed], threshold) > t
            flagged = int(np.count_nonzero(extreme.flagging_scores(self.points, threshold) <= t))
            by_band = binomial_upper_bound(flagged, len(self.points), self._risks()[0]) + self._unseen(missed)
            bounds.append(min(by_band, alone((1 + self.confidence) / 2) or 1.0))
        return self._result(
            whole,
            among_successes,
            bounds,
            whole.estimate,
            failed_runs=(count := self._counts.failures(threshold)[0]),
            beyond_runs=not count,
            _on_the_runs=self._on_the_runs(threshold, "crossed the threshold"),
            _subject=f"P({self._name} {'>' if extreme.sign > 0 else '<'} {given:.12g}{' anywhere' * extreme.is_field})",
            _direction="at most",
            _remark=trials.remark,
            _is_probability=True,
        )

    def _quantile_among_successes(self, tail: float) -> Estimate:
        """Return the value that the signed output exceeds with the probability `tail`."""
        if not 0 < tail < 1:
            return Estimate(end := np.inf if tail <= 0 else -np.inf, (end, end))
        each, sample = (1 + _BRACKET_CONFIDENCE) / 2, self._mean

        def ends(low: Array, high: Array, confidence: float = each) -> tuple[float, float]:
            return -_wilks(-low, tail, confidence), _wilks(high, 1 - tail, confidence)

        def straddles(low: Array, high: Array) -> Mask:
            lowest, highest = ends(low, high)
            return (high >= lowest) & (low <= highest)

        if tail * len(sample) < _MIN_HITS and (law := self.law()) is not None:
            options = law, tail * len(sample) / len(self.points), self.seed, _BRACKET_CONFIDENCE
            model, sample = self._rare(lambda curve: tail_quantile(curve, *options)), sample[:0]
        else:
            model = Estimate(float(np.quantile(sample, 1 - tail)), ends(*self._bounds(straddles)))
        found = self._counts.quantile(tail, model, sample)
        for values in (reading[~np.isnan(reading)] for reading in self._trials.readings):
            by_the_runs = ends(values, values, (1 + self.confidence) / 2)
            found = found.holding(*by_the_runs) if self._crashing.has_region else found.reaching(*by_the_runs)
        return found

    def _quantile_bounds(self, level: float) -> list[float | None]:
        """Return Wilks' bound and, if the counts let the band's be finite, the better of the two at half the risk.

        If the bound at t misses a share ε at most, the output's p-quantile is within its (p + ε)-quantile.
        """
        extreme, trials, halved = self.extreme, self._trials, (1 + self.confidence) / 2
        predictor, output, held = extreme.predictor, extreme.output, trials.held_out

        def alone(confidence: float) -> float:
            return max(_wilks(np.where(np.isnan(y), np.inf, y), level, confidence) for y in trials.readings)

        if not trials.readings:
            return [None]
        bounds = [alone(self.confidence)]
        if len(held) and level + binomial_upper_bound(0, len(held), halved) < 1:
            scores = predictor.intervals(predictor.design.x[held], output).scores(predictor.design.y[held, output])
            edges = edge(predictor.intervals(self.points, output), extreme.side, scores[extreme.side].max())
            level_needed = level + self._unseen(np.ones(len(trials.crashed_x), bool))
            by_band = _wilks(extreme.sign * predictor.limited(edges, output), level_needed, self._risks()[0])
            bounds.append(min(by_band, alone(halved)))
        return list(map(self._unsigned, bounds))

    def _unsigned(self, value: float) -> float:
        extreme = self.extreme
        return float(extreme.predictor.limited(np.array([extreme.sign * value]), extreme.output)[0])

    def quantile(self, probability: float) -> Propagation:
        """The sign must be 1 from the median up, and −1 under it."""
        tail, level = sorted([probability, float(1 - exact(probability))])
        (chance, most, *_), at, values = self._crashing, self._quantile_among_successes, self._counts.values

        def as_outputs(found: Estimate) -> Estimate:
            low, high = sorted(map(self._unsigned, found.bracket))
            return Estimate(self._unsigned(found.estimate), (low, high))

        whole = found = at(tail)
        if most:  # crashes take up part of the tail or, at the bracket's near end, none of it
            ends = at(tail / max(1 - most, 1e-100)).bracket[0], at((tail - most) / max(1 - most, 1e-100)).bracket[1]
            whole = Estimate(at((tail - chance) / (1 - chance)).estimate, ends)
        digits, is_held_out = digits_for(values), len(self._trials.held_out) > 0
        return self._result(
            as_outputs(whole),
            as_outputs(found) if most else None,
            self._quantile_bounds(level),
            tail / 2,
            failed_runs=self._counts.failures(found.estimate)[0],
            beyond_runs=bool(values.max() + _RIPPLE * np.ptp(values) < found.estimate),
            _digits=digits,
            _on_the_runs=self._on_the_runs(found.estimate, f"went beyond {self._unsigned(found.estimate):.{digits}g}"),
            _subject=f"The {percent(probability)} quantile of {self._name}",
            _direction="at most" if self.extreme.sign > 0 else "at least",
            _remark="too few are held out for the band to give one" if is_held_out else self._trials.remark,
        )


def _wilks(values: Array, level: float, confidence: float) -> float:
    """Return the order statistic that lies above the `level` quantile with this confidence; infinity if none does."""
    rank = _wilks_rank(level, len(values), confidence)
    return float(np.partition(values, rank - 1)[rank - 1]) if rank <= len(values) else np.inf


@lru_cache(maxsize=8)
def _wilks_rank(level: float, count: int, confidence: float) -> int:
    return int(conformal_mass(Fraction(min(level, 1.0)), count, Fraction(confidence)))
