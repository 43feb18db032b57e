"""The region, the intervals and the test of fit, each calibrated on the rehearsals of every fold.

A measurement is scored by each fold's model, and compared with that fold's rehearsals: this is CV+ (Barber et al.,
2021) with each run as a group of rehearsals (Lee, Barber and Willett, 2023). A split has one fold, and is exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from scipy.special import ndtri

from uqbands.conformal.band import Band
from uqbands.conformal.ranking.ranks import exact
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.imports import imported
from uqbands.studies.laws import Agreement
from uqbands.studies.rare.law import Law

from .estimates import Forecast, of_inputs
from .likelihood import Likelihood
from .measurements import Measurements, Probes
from .peaks import THOROUGH, Climber, Peaks, Pool
from .rehearsals import Rehearsals
from .surrogate import USUAL_COST, Surrogate
from .tolerance import with_learned_tolerances

_FALSE_ALARM_RATE = 0.05
_ENOUGH_RUNS = 100  # further folds would only take time
_REHEARSALS = 480
_POOL_POINTS = 2**10
_PROBES_AT_ONCE = 256


def calibration_runs(band: Band, fewest: int) -> list[Indices]:
    """Return one run of each group, for each of the first folds."""
    plan, wanted = band.plan, max(_ENOUGH_RUNS, 2 * fewest)
    runs = np.random.default_rng(0).permutation(np.intersect1d(plan.representatives, plan.calibrating))
    by_fold = [runs[plan.folds[runs] == fold][: 2 * wanted] for fold in range(plan.fold_count)]
    return by_fold[: np.searchsorted(np.cumsum(list(map(len, by_fold))), wanted) + 1]


@dataclass(frozen=True, eq=False)
class Setting:
    """All that a match depends on. Its rehearsals depend on the measured values only through a learned tolerance."""

    band: Band
    law: Law
    measurements: Measurements
    runs: list[Indices]  # those of each fold that calibrate
    agreement: Agreement  # of the runs with the prior. With none, the truths are drawn from the prior instead
    seed: int
    plausible: Array | None = None  # a sample of the region that the runs were drawn from, if that is not the prior

    @cached_property
    def _prior_sample(self) -> Array:
        sobol = imported("scipy.stats.qmc").Sobol(self.law.dimension, rng=np.random.default_rng([self.seed, 0]))
        return ndtri(sobol.random(_POOL_POINTS).clip(1e-12, 1 - 1e-12))

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.law, self._prior_sample, self.plausible)

    @property
    def run_count(self) -> int:
        return sum(map(len, self.runs))

    @property
    def false_alarm_rate(self) -> float:
        """Too few runs cannot reach the usual one. A misfit must then pass every rehearsal's."""
        return max(_FALSE_ALARM_RATE, 1 / (self.run_count + 1))

    @cached_property
    def effort(self) -> float:
        """The share of the usual work that a costly surrogate gets."""
        return min(USUAL_COST / self._surrogates[0].cost, 1)

    def _surrogate(self, fold: int) -> Surrogate:
        return Surrogate(self.band, fold, self.law, self.measurements.probes)

    @cached_property
    def _surrogates(self) -> list[Surrogate]:
        return list(map(self._surrogate, range(len(self.runs))))

    def _climber(self, surrogate: Surrogate) -> Climber:
        """Each model learns its own tolerance, so that none is learned from the runs that calibrate it."""
        plausible = self._prior_sample if self.plausible is None else self.plausible
        climber = Climber(Likelihood(surrogate, self.measurements, plausible), self.pool)
        return with_learned_tolerances(climber) if self.measurements.is_tolerance_learned else climber

    @cached_property
    def final(self) -> Climber:
        """That of the band's mean or, if a single fold calibrates, that fold's."""
        if len(self.runs) == 1:
            return self.folds[0].climber
        return self._climber(self._surrogate(self.band.plan.fold_count))

    @property
    def tolerances(self) -> Array:
        """As they were stated, or as the final model learned them."""
        return self.final.likelihood.measurements.tolerances

    @cached_property
    def folds(self) -> list[Rehearsals]:
        generator, folds = np.random.default_rng([self.seed, 1]), []
        for surrogate, runs in zip(self._surrogates, self.runs, strict=True):
            runs = np.repeat(runs, max(round(self.effort * _REHEARSALS / self.run_count), 1))
            if self.agreement != Agreement.NONE:
                truths = self.law.standard(self.band.design.x[runs][:, self.measurements.probes.is_unknown])
            else:
                truths = self.law.centred(generator.normal(size=(len(runs), self.law.dimension)))
            folds.append(Rehearsals(self._climber(surrogate), runs, truths, self.seed))
        return folds

    def rank(self, level: float) -> int:
        """Return how many rehearsals a bound must hold.

        A proof counts one more run, and takes the worst of it. Waves have no proof to pay that for.
        """
        count, runs = sum(len(fold.runs) for fold in self.folds), self.run_count
        return min(ceil(exact(level) * count * (runs + (self.plausible is None)) / runs), count)

    def threshold(self, level: float) -> float:
        """Return the score that bounds a region like the calibrated one, for a single model."""
        return max(float(np.sort(np.concatenate([fold.region_scores for fold in self.folds]))[self.rank(level) - 1]), 0)


@dataclass(frozen=True, eq=False)
class Match:
    setting: Setting
    measured: Array
    level: float

    @cached_property
    def _folds(self) -> list[tuple[Rehearsals, Peaks]]:
        return [(fold, fold.climber.peaks(self.measured[None])) for fold in self.setting.folds]

    @cached_property
    def peaks(self) -> Peaks:
        """Those of the band's mean. It may have false ones where it is unsure, which the folds together rule out."""
        peaks = self.setting.final.peaks(self.measured[None], THOROUGH)
        return peaks[inside] if (inside := self.contains(peaks.u)).any() else peaks

    @cached_property
    def best(self) -> Array:
        """(1, unknowns). If nothing fits, the surrogate's error is ignored: its least sure place would seem best."""
        final, peaks = self.setting.final, self.peaks
        if not self.is_consistent:
            peaks = final.under(final.likelihood.without_surrogate_error()).peaks(self.measured[None], THOROUGH)
        return peaks.u[peaks.best]

    def scores(self, u: Array) -> Array:
        """Return twice the log-likelihood ratio of the best point to these, by the band's mean."""
        return self.setting.final.likelihood.losses_at(u, self.measured) - self.peaks.losses[self.peaks.best]

    def passed(self, u: Array) -> Indices:
        """Count the rehearsals whose scores are under each point's."""
        passed = np.zeros(len(u), np.intp)
        for fold, peaks in self._folds:
            scores = fold.likelihood.losses_at(u, self.measured) - peaks.losses[peaks.best]
            passed += np.searchsorted(np.sort(np.maximum(fold.region_scores, 0)), scores)
        return passed

    def contains(self, u: Array) -> Mask:
        return self.passed(u) < self.setting.rank(self.level)

    def _outermost(self, bounds: Iterable[Array]) -> Array:
        (lower, upper), rank = np.sort(np.concatenate(list(bounds), axis=1), axis=1), self.setting.rank(self.level)
        return np.array([lower[-rank], upper[rank - 1]])

    @cached_property
    def score_intervals(self) -> Array:
        """(2 sides, random inputs), as normal scores. They are stretched to hold the best value."""
        law = self.setting.law
        lower, upper = self._outermost(of_inputs(law, peaks).bounds(fold.input_scores) for fold, peaks in self._folds)
        best = law.copula.scores(self.best)[0]
        return np.array([np.minimum(lower, best), np.maximum(upper, best)])

    @cached_property
    def intervals(self) -> Array:
        """(2 sides, the prior's inputs)."""
        return self.setting.law.at(self.score_intervals)

    def predictions(self, probes: Probes) -> Array:
        """Return the best estimate and the two bounds: (3, probes)."""
        batches = (probes[start : start + _PROBES_AT_ONCE] for start in range(0, len(probes), _PROBES_AT_ONCE))
        limits = self.setting.band.design.limits[:, probes.outputs]
        return np.hstack(list(map(self._predictions, batches))).clip(*limits)

    def _predictions(self, probes: Probes) -> Array:
        """The best estimate is the median of the folds', since the bounds lie around those."""
        bounds, centres = [], []
        for fold, peaks in self._folds:
            forecast = Forecast(fold.likelihood, target := fold.likelihood.surrogate.at(probes))
            bounds.append(forecast(peaks).bounds(fold.forecast_scores(target, forecast)))
            centres.append(forecast.at_peaks(peaks)[peaks.best[0]])
        (lower, upper), best = self._outermost(bounds), np.median(centres, axis=0)
        return np.array([best, np.minimum(lower, best), np.maximum(upper, best)])

    @cached_property
    def p_value(self) -> float:
        """The conformal p-value of the misfit: how often sound measurements fit as badly."""
        share = np.concatenate([fold.peaks.misfits >= peaks.misfits for fold, peaks in self._folds]).mean()
        return float(1 + share * self.setting.run_count) / (self.setting.run_count + 1)

    @property
    def is_consistent(self) -> bool:
        return self.p_value > self.setting.false_alarm_rate
