"""From a band and a law of the inputs to failure probabilities and output quantiles."""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, log, log1p
from typing import Self

import numpy as np
import openturns as ot

from uqbands.conformal.band import Band
from uqbands.conformal.guarantee import guarantee_of, percent
from uqbands.conformal.promise import LOWER, UPPER, Promise
from uqbands.conformal.ranks import conformal_mass, exact
from uqbands.data.design import one_of_each
from uqbands.data.options import check_choice, check_count, check_finite, check_probability
from uqbands.metrics.hits import binomial_upper_bound, coverage_interval
from uqbands.numerics.arrays import Array, in_blocks
from uqbands.numerics.parallel import one_blas_thread
from uqbands.plugin.samples import draw_points, input_law

MOST_POINTS = 10_000_000
_MONTE_CARLO_SHARE = 0.05  # of a rigorous bound's risk; points are cheap and runs are not
_BRACKET_CONFIDENCE = 0.99
_WRONG_LAW = 1e-4


@dataclass(frozen=True, repr=False)
class Propagation:
    """A failure probability or an output quantile. It prints as plain sentences.

    Attributes
    ----------
    estimate : float
        From the metamodel alone.
    bracket : tuple of float
        From the band's two bounds, widened by the Monte Carlo error. It is indicative: a band's misses can gather in
        the very tail that fails.
    bound : float or None
        The rigorous bound at `confidence`, Monte Carlo error included. None if the runs do not follow the distribution.
    runs_only_bound : float or None
        Clopper and Pearson's bound, or Wilks' for a quantile, from the runs alone.
    confidence : float
    runs : int
        The held-out runs behind `bound`; 0 under CV+, where `bound` is `runs_only_bound`.
    runs_to_tighten : int
        The held-out runs that would bring the bound's probability to about twice the estimate's.
    """

    estimate: float
    bracket: tuple[float, float]
    bound: float | None
    runs_only_bound: float | None
    confidence: float
    runs: int
    runs_to_tighten: int
    _subject: str
    _direction: str

    def __repr__(self) -> str:
        lines = [
            f"{self._subject} is {self.estimate:.4g} by the metamodel.",
            f"The band brackets it in [{self.bracket[0]:.4g}, {self.bracket[1]:.4g}]. "
            "That is indicative, not guaranteed.",
        ]
        if self.bound is None:
            return "\n".join(
                [*lines, "There is no rigorous bound: the runs are not a random sample of this distribution."]
            )
        source = f"from {self.runs} held-out runs" if self.runs else "from the runs alone, since CV+ holds none out"
        lines.append(f"With {percent(self.confidence)} confidence it is {self._direction} {self.bound:.4g}, {source}.")
        if self.runs:
            lines.append(f"The runs alone give {self.runs_only_bound:.4g}; choose between the two before you look.")
        lines.append(f"A tight bound would take about {self.runs_to_tighten:,} runs, held out by a split.")
        return "\n".join([*lines, "Rigorous bounds assume runs drawn independently from this distribution."])


@dataclass(frozen=True, eq=False)
class Study:
    """One output at Monte Carlo `points`. `sound` runs are one a group, not chosen adaptively, and follow their law."""

    band: Band
    promise: Promise
    output: int
    confidence: float
    points: Array
    sound: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(
        cls,
        band: Band,
        promise: Promise,
        output: int,
        distribution: ot.Distribution,
        confidence: float,
        size: int,
        seed: int,
    ) -> Self:
        check_probability("confidence", confidence)
        check_count("size", size, 100, MOST_POINTS)
        design = band.design
        points = draw_points(input_law(distribution, design.input_names, "distribution"), size, seed)
        drawn = one_of_each(design.groups, band.recipe.seed)
        sound = drawn[~design.train_only[drawn]]
        held_out = np.intersect1d(sound, band.plan.calibrating)
        if not _same_law(design.x[sound], points):
            sound = held_out if _same_law(design.x[held_out], points) else sound[:0]
        if not len(sound) or band.plan.fold_count > 1 or guarantee_of(band, promise).lost:
            held_out = held_out[:0]
        return cls(band, promise, output, confidence, points, sound, held_out)

    def _band_values(self) -> Array:
        """Return the rows lower, mean and upper."""
        bounds = self.band.bounds(replace(self.promise, side="both"))[self.output]
        with one_blas_thread():
            lower, upper = bounds(self.points, (LOWER, UPPER))
            return np.array([lower, in_blocks(bounds.centre.predict, self.points, 2**16), upper])

    def _risks(self) -> tuple[float, float]:
        """Return the Monte Carlo's confidence, and the bound on a miss that no held-out run made."""
        risk = 1 - self.confidence
        unseen = binomial_upper_bound(0, len(self.held_out), 1 - (1 - _MONTE_CARLO_SHARE) * risk)
        return 1 - _MONTE_CARLO_SHARE * risk, unseen

    def _runs_for(self, probability: float) -> int:
        return ceil(log(1 - self.confidence) / log1p(-min(max(probability, 1 / len(self.points)), 0.5)))

    def failure_probability(self, threshold: float, fails: str) -> Propagation:
        """P(failure) ≤ P(the bound at t fails) + P(failure that the bound at t misses).

        With t the smallest that flags every held-out failure, the last term is the tail past their largest score.
        """
        check_finite("threshold", threshold)
        check_choice("fails", fails, ("above", "below"))
        sign, side, size = (1, UPPER, len(self.points)) if fails == "above" else (-1, LOWER, len(self.points))
        design, family = self.band.design, self.band.outputs[self.output].centre
        fewest, middle, most = np.count_nonzero(sign * (self._band_values()[::sign] - threshold) > 0, axis=1).tolist()
        bracket = tuple(
            coverage_interval(hits, size, _BRACKET_CONFIDENCE)[end] for end, hits in enumerate((fewest, most))
        )
        failed = sign * (design.y[:, self.output] - threshold) > 0

        def flagging_score(x: Array) -> Array:
            return family.intervals(x).scores(np.full(len(x), threshold))[side]

        bound = plain = None
        if len(self.sound):
            bound = plain = binomial_upper_bound(failed[self.sound].sum(), len(self.sound), self.confidence)
        if len(self.held_out):
            sampling, unseen = self._risks()
            t = flagging_score(design.x[self.held_out])[failed[self.held_out]].max(initial=-np.inf)
            with one_blas_thread():
                flagged = np.count_nonzero(in_blocks(flagging_score, self.points, 2**14) <= t)
            bound = min(binomial_upper_bound(int(flagged), size, sampling) + unseen, 1.0)
        subject = f"P({design.output_names[self.output]} {'>' if sign > 0 else '<'} {threshold:g})"
        figures = bound, plain, self.confidence, len(self.held_out), self._runs_for(middle / size)
        return Propagation(middle / size, (bracket[0], bracket[1]), *figures, subject, "at most")

    def quantile(self, probability: float) -> Propagation:
        """If the bound at t misses a share ε at most, the output's p-quantile is within its (p + ε)-quantile."""
        check_probability("probability", probability)
        sign, side = (1, UPPER) if probability >= 0.5 else (-1, LOWER)
        level = max(probability, float(1 - exact(probability)))
        design, family = self.band.design, self.band.outputs[self.output].centre
        inner, mean, outer = sign * self._band_values()[::sign]
        each = (1 + _BRACKET_CONFIDENCE) / 2
        ends = sorted([-sign * _wilks(-inner, 1 - level, each), sign * _wilks(outer, level, each)])

        y = design.y[:, self.output]
        plain = bound = sign * _wilks(sign * y[self.sound], level, self.confidence) if len(self.sound) else None
        if len(self.held_out):
            sampling, unseen = self._risks()
            t = family.intervals(design.x[self.held_out]).scores(y[self.held_out])[side].max()

            def edge(x: Array) -> Array:
                return family.intervals(x).upper(t) if sign > 0 else -family.intervals(x).lower(t)

            with one_blas_thread():
                bound = sign * _wilks(in_blocks(edge, self.points, 2**14), level + unseen, sampling)
        subject = f"The {percent(probability)} quantile of {design.output_names[self.output]}"
        figures = bound, plain, self.confidence, len(self.held_out), self._runs_for((1 - level) / 2)
        estimate = sign * float(np.quantile(mean, level))
        return Propagation(estimate, (ends[0], ends[1]), *figures, subject, "at most" if sign > 0 else "at least")


def _wilks(values: Array, level: float, confidence: float) -> float:
    """Return the order statistic that lies above the `level` quantile with this confidence; infinity if none does."""
    rank = int(conformal_mass(Fraction(min(level, 1.0)), len(values), Fraction(confidence)))
    return float(np.partition(values, rank - 1)[rank - 1]) if rank <= len(values) else np.inf


def _same_law(runs: Array, points: Array) -> bool:
    """Catch the usual slip, a design on a box and a study under another law, by each marginal's Kolmogorov test."""
    from scipy.stats import ks_2samp

    p_values = ks_2samp(runs, points[:20_000], method="asymp").pvalue if len(runs) > 1 else np.ones(1)
    return bool(p_values.min() * runs.shape[1] > _WRONG_LAW)
