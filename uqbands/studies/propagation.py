"""From a band and a sample of the inputs' law to failure probabilities and output quantiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from math import ceil, log, log1p
from typing import Any

import numpy as np

from uqbands.conformal.bounds import edge
from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.promise import LOWER, UPPER
from uqbands.conformal.ranks import conformal_mass, exact
from uqbands.data.options import check_choice, check_finite, check_probability
from uqbands.data.rounding import digits_for
from uqbands.data.runs import Outcome
from uqbands.front_end import option
from uqbands.metrics.hits import binomial_upper_bound, coverage_interval
from uqbands.numerics.arrays import Array, Mask

from .counting import Crashing, Estimate, RunCounts
from .rare.law import Law
from .rare.tails import tail_probability, tail_quantile
from .screening import screened_bounds
from .trials import Trials, trials_of

MOST_POINTS = 10_000_000
_MONTE_CARLO_SHARE = 0.05  # of a rigorous bound's risk; points are cheap and runs are not
_BRACKET_CONFIDENCE = 0.99
_RIPPLE = 0.01  # of the runs' range: a mean overshoots a plateau by so much
_FEWEST_HITS = 100  # with fewer Monte Carlo points in the tail, a rare-event sampler takes over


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
    _digits: int = 4

    def __repr__(self) -> str:
        (low, high), counted = self.bracket, ", if a crash counts as a failure" if self.crashed else ""
        form = f".{self._digits}g"
        lines = [
            f"{self._subject} is {self.estimate:{form}} by the metamodel and the runs{counted}.",
            f"The band brackets it in [{low:{form}}, {high:{form}}]. That is indicative, not guaranteed.",
        ]
        if (successes := self.among_successes) is not None:
            lines.append(
                f"{self.crashed:,} run(s) crashed, and the bracket allows for a crash being a failure or safe. Among "
                f"runs that succeed it is {successes[0]:{form}}, in "
                f"[{successes[1][0]:{form}}, {successes[1][1]:{form}}]."
            )
        if self.beyond_runs:
            lines.append(
                "No run reaches that value, so these are extrapolations that no run has tested. For a checked answer, "
                f"use {option('uqbands.ReliabilityStudy')}, which places its runs there."
            )
        else:
            lines.append(self._on_the_runs)
        if self.bound is None:
            return "\n".join([*lines, f"There is no rigorous bound: {self._remark}."])
        source = (
            f"from the runs, {self.runs} of which were held out"
            if self.runs
            else f"from the runs alone, since {self._remark}"
        )
        if np.isfinite(self.bound):
            lines.append(
                f"With {percent(self.confidence)} confidence it is {self._direction} {self.bound:{form}}, {source}."
            )
        else:
            lines.append(f"No finite bound has {percent(self.confidence)} confidence, {source}.")
        if self.crashed:
            lines.append("The rigorous bounds count each crashed run as a failure, beyond any value.")
        if self._is_noisy:
            lines.append("They are for runs as noisy as the design's, and the estimate for the noise-free value.")
        if self.bound < self.estimate if self._direction == "at most" else self.bound > self.estimate:
            lines.append(
                "That bound contradicts the estimate, so trust neither: the runs may not follow this "
                "distribution, or the metamodel is wrong where it has no runs."
            )
        if not (self.crashed or self.beyond_runs) and self.runs < self.runs_to_tighten:
            lines.append(
                f"A tight bound would take about {self.runs_to_tighten:,} held-out runs, or "
                f"{option('uqbands.ReliabilityStudy')}."
            )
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
    def _crashing(self) -> Crashing:
        return Crashing.of(self.predictor, self._trials, self.points, self.confidence)

    @cached_property
    def _mean(self) -> Array:
        """At the points that would succeed."""
        return self.predictor.mean(self._crashing.points, [self.output])[:, 0]

    def _counts(self, sign: int) -> RunCounts:
        pair = sign * np.array([self.predictor.design.y[:, self.output], self.predictor.means_at_runs(self.output)])
        return RunCounts.of(self.predictor, self.output, self._trials, self._crashing.points, pair, self.confidence)

    def _bounds(self, matters: Callable[[Array, Array], Mask]) -> Array:
        return screened_bounds(self._two_sided, self.output, self._crashing.points, self._mean, matters)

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

        def succeeding(values: Array, x: Array) -> Array:
            return np.where(self.predictor.likely_to_crash(x), -np.inf, values) if self._crashing.has_region else values

        return [
            lambda x: succeeding(lower(x), x),
            lambda x: succeeding(sign * self.predictor.mean(x, [self.output])[:, 0], x),
            upper,
        ]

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
        return Propagation(
            *found,
            among_successes,
            bound=bounds[-1],
            runs_only_bound=bounds[0],
            confidence=self.confidence,
            runs=len(self._trials.held_out) if len(bounds) > 1 else 0,
            runs_to_tighten=ceil(log(1 - self.confidence) / log1p(-min(max(tail, 1e-10), 0.5))),
            crashed=len(self.predictor.design.rows_of(Outcome.FAILED)),
            _is_noisy=self.predictor.design.has_errors,
            **words,
        )

    def _model_probability(self, threshold: float, sign: int) -> Estimate:
        """Return the band's own figures, for runs that succeed."""

        def failing(y: Array) -> Mask:
            return sign * (y - threshold) > 0

        hits, size = np.count_nonzero(failing(self._mean)), len(self._mean)
        if hits < _FEWEST_HITS and (law := self.law()) is not None:
            low, estimate, high = (
                tail_probability(curve, sign * threshold, law, self.seed, _BRACKET_CONFIDENCE)[end]
                * len(self.points)
                / size
                for end, curve in enumerate(self._curves(sign))
            )
            return Estimate(estimate, (min(low, estimate), max(high, estimate)))
        ends = self._bounds(lambda low, high: failing(low) != failing(high))
        fewest, most = sorted(np.count_nonzero(failing(ends), axis=1).tolist())
        return Estimate(hits / size, monte_carlo_bracket(fewest, most, size))

    def failure_probability(self, threshold: float, fails: str) -> Propagation:
        """P(failure) ≤ P(the bound at t fails) + P(a failure or a crash that the bound at t misses).

        With t the smallest that flags every held-out failure, missed failures lie past their largest score.
        """
        check_finite("threshold", threshold)
        check_choice("fails", fails, ("above", "below"))
        (sign, side), size = (1, UPPER) if fails == "above" else (-1, LOWER), len(self.points)
        design, trials = self.predictor.design, self._trials

        def failing(y: Array) -> Mask:
            return np.logical_not(sign * (y - threshold) <= 0)  # a crash is NaN

        def flagging_score(x: Array) -> Array:
            return self.predictor.intervals(x, self.output).uncut().scores(np.full(len(x), threshold))[side]

        def alone(confidence: float) -> float | None:
            each = (binomial_upper_bound(int(failing(y).sum()), len(y), confidence) for y in trials.readings)
            return max(each, default=None)

        counts, bounds = self._counts(sign), [alone(self.confidence)]
        found = counts.probability(sign * threshold, self._model_probability(threshold, sign))
        readings = [sign * own for own in trials.readings]
        whole, among_successes = self._crashing.probabilities(found, readings, sign * threshold, self.confidence)
        if len(trials.held_out):
            failed = failing(design.y[trials.held_out, self.output])
            t = flagging_score(design.x[trials.held_out])[failed].max(initial=-np.inf)
            missed = np.logical_not(np.isfinite(trials.crashed_x).all(axis=1))
            if not missed.all():
                missed[~missed] = flagging_score(trials.crashed_x[~missed]) > t
            flagged = int(np.count_nonzero(flagging_score(self.points) <= t))
            by_band = binomial_upper_bound(flagged, size, self._risks()[0]) + self._unseen(missed)
            bounds.append(min(by_band, alone((1 + self.confidence) / 2) or 1.0))
        return self._result(
            whole,
            among_successes,
            bounds,
            whole.estimate,
            failed_runs=(count := counts.failures(sign * threshold)[0]),
            beyond_runs=not count,
            _on_the_runs=on_the_runs(counts, sign * threshold, "failed"),
            _subject=f"P({design.output_names[self.output]} {'>' if sign > 0 else '<'} {threshold:.12g})",
            _direction="at most",
            _remark=trials.remark,
        )

    def _quantile_among_successes(self, tail: float, sign: int, counts: RunCounts) -> Estimate:
        """Return the value that `sign` times the output exceeds with the probability `tail`."""
        if not 0 < tail < 1:
            return Estimate(end := np.inf if tail <= 0 else -np.inf, (end, end))
        each, sample = (1 + _BRACKET_CONFIDENCE) / 2, sign * self._mean

        def ends(low: Array, high: Array, confidence: float = each) -> tuple[float, float]:
            return -_wilks(-low, tail, confidence), _wilks(high, 1 - tail, confidence)

        def straddles(*sides: Array) -> Mask:
            low, high = (sign * own for own in sides[::sign])
            lowest, highest = ends(low, high)
            return (high >= lowest) & (low <= highest)

        if tail * len(sample) < _FEWEST_HITS and (law := self.law()) is not None:
            low, estimate, high = (
                tail_quantile(curve, law, tail * len(sample) / len(self.points), self.seed, _BRACKET_CONFIDENCE)[end]
                for end, curve in enumerate(self._curves(sign))
            )
            model, sample = Estimate(estimate, (min(low, estimate), max(high, estimate))), sample[:0]
        else:
            model = Estimate(float(np.quantile(sample, 1 - tail)), ends(*sign * self._bounds(straddles)[::sign]))
        found = counts.quantile(tail, model, sample)
        for values in (sign * own[~np.isnan(own)] for own in self._trials.readings):
            by_the_runs = ends(values, values, (1 + self.confidence) / 2)
            found = found.holding(*by_the_runs) if self._crashing.has_region else found.reaching(*by_the_runs)
        return found

    def _quantile_bounds(self, level: float, sign: int) -> list[float | None]:
        """Return Wilks' bound and, if the counts let the band's be finite, the better of the two at half the risk.

        If the bound at t misses a share ε at most, the output's p-quantile is within its (p + ε)-quantile.
        """
        design, trials, side = self.predictor.design, self._trials, UPPER if sign > 0 else LOWER

        def alone(confidence: float) -> float:
            return max(_wilks(np.where(np.isnan(y), np.inf, sign * y), level, confidence) for y in trials.readings)

        if not trials.readings:
            return [None]
        bounds = [alone(self.confidence)]
        unseen = self._unseen(np.ones(len(trials.crashed_x), bool)) if len(trials.held_out) else 1.0
        if (
            len(trials.held_out)
            and level + binomial_upper_bound(0, len(trials.held_out), (1 + self.confidence) / 2) < 1
        ):
            held = self.predictor.intervals(design.x[trials.held_out], self.output)
            t = held.scores(design.y[trials.held_out, self.output])[side].max()
            edges = sign * self.predictor.limited(
                edge(self.predictor.intervals(self.points, self.output), side, t), self.output
            )
            bounds.append(min(_wilks(edges, level + unseen, self._risks()[0]), alone((1 + self.confidence) / 2)))
        return [self._output_at(own, sign) for own in bounds]

    def _output_at(self, signed: float, sign: int) -> float:
        return float(self.predictor.limited(np.array(sign * signed), self.output))

    def quantile(self, probability: float) -> Propagation:
        check_probability("probability", probability)
        sign, tail = 1 if probability >= 0.5 else -1, min(probability, float(1 - exact(probability)))
        counts, (chance, most, *_) = self._counts(sign), self._crashing
        at = partial(self._quantile_among_successes, sign=sign, counts=counts)

        def as_outputs(found: Estimate) -> Estimate:
            low, high = sorted(self._output_at(end, sign) for end in found.bracket)
            return Estimate(self._output_at(found.estimate, sign), (low, high))

        whole = found = at(tail)
        if most:  # crashes take up part of the tail or, at the bracket's near end, none of it
            ends = at(tail / max(1 - most, 1e-100)).bracket[0], at((tail - most) / max(1 - most, 1e-100)).bracket[1]
            whole = Estimate(at((tail - chance) / (1 - chance)).estimate, ends)
        bounds = self._quantile_bounds(max(probability, float(1 - exact(probability))), sign)
        digits = digits_for(counts.values)
        return self._result(
            as_outputs(whole),
            as_outputs(found) if most else None,
            bounds,
            tail / 2,
            failed_runs=counts.failures(found.estimate)[0],
            beyond_runs=bool(counts.values.max() + _RIPPLE * np.ptp(counts.values) < found.estimate),
            _digits=digits,
            _on_the_runs=on_the_runs(
                counts, found.estimate, f"went beyond {self._output_at(found.estimate, sign):.{digits}g}"
            ),
            _subject=f"The {percent(probability)} quantile of {self.predictor.design.output_names[self.output]}",
            _direction="at most" if sign > 0 else "at least",
            _remark="too few are held out for the band to give one"
            if len(self._trials.held_out)
            else self._trials.remark,
        )


def on_the_runs(counts: RunCounts, threshold: float, verb: str) -> str:
    failures, missed = counts.failures(threshold)
    by_the_mean = f" The metamodel alone would miss {missed:,} of them." if missed else ""
    return f"Of the {len(counts.values):,} runs that gave a result, {failures:,} {verb}.{by_the_mean}"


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
