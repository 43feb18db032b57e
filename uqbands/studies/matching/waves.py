"""A study that spends its runs in waves, each drawn from the prior within the region that is still plausible.

This is history matching (Craig et al., 1997), with a calibrated region in place of three standard deviations. Every run
trains the surrogate, and the latest wave's calibrate it. A region may miss the truth, so the waves' risks add up.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.plans import TRAINS_ONLY, CVPlus, Plan
from uqbands.conformal.ranking.ranks import exact, fewest_scores
from uqbands.data.columns import Column, Encoding
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.design import Design
from uqbands.data.outputs import Response
from uqbands.data.patterns.recognition import Pattern
from uqbands.data.provenance import Provenance
from uqbands.data.run_log import Purpose, RunLog, State
from uqbands.data.runs import RunTable
from uqbands.data.table import Names, Table
from uqbands.fields.method import Modes
from uqbands.ksos.residual import ResidualKSoS
from uqbands.means.choice import resolved_mean
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import one_blas_thread, workers
from uqbands.protocols import Method, Recipe
from uqbands.studies.fitting import band_with_crashes
from uqbands.studies.laws import Agreement
from uqbands.studies.rare.law import Law

from .calibration import Match, Setting, calibration_runs
from .measurements import Measurements
from .sampling import from_region

_SPENT = (0.25, 0.5, 1.0)  # of the budget, by the end of each wave
WAVES = len(_SPENT)
_RISK_A_WAVE = 0.1  # of the whole risk
_FOLDS = 3
_KEPT_POINTS = 256


def smallest_budget(level: float) -> int:
    """The last wave must be able to calibrate the level."""
    return max(ceil(fewest_scores(exact(level)) / (1 - _SPENT[-2])), 40)


@dataclass(frozen=True, eq=False)
class Prior:
    law: Law  # of the unknown inputs
    plausible: Array | None = None  # a sample of the latest wave's region, as u


@dataclass(frozen=True, eq=False)
class Waves:
    """The whole state of a study. Each step returns a new one."""

    inputs: tuple[Column, ...]
    response: Response
    units: Names
    provenance: Provenance
    stated_codes: CrashCodes
    prior: Prior
    measurements: Measurements
    conditions: Array  # at which runs are made: those of the measurements, and any to predict at
    level: float
    budget: int
    seed: int
    log: RunLog
    starts: Indices  # the id of each wave's first run
    narrowings: int = 0  # the waves that were drawn from less than the whole prior
    band: Band | None = None  # of all the runs so far, if it was fitted

    @property
    def law(self) -> Law:
        return self.prior.law

    @property
    def risk(self) -> float:
        """The chance that one wave's region misses a truth that the earlier ones hold."""
        return round(_RISK_A_WAVE * (1 - self.level), 12)

    @property
    def is_finished(self) -> bool:
        return len(self.starts) == WAVES and not self.log.outstanding.any()

    def with_log(self, log: RunLog) -> Self:
        return replace(self, log=log.with_crashes(log.crash_codes(self.stated_codes)), band=None)

    @property
    def fewest_runs(self) -> int:
        return max(fewest_scores(exact(self.level)), 9)

    @cached_property
    def _narrowings_before(self) -> Indices:
        """For each row of the log."""
        return np.searchsorted(self.starts[len(self.starts) - self.narrowings :], np.arange(len(self.log)), "right")

    @cached_property
    def _depths(self) -> Indices:
        """The number of narrowings behind each run, and -1 for the user's own."""
        return np.where(self.log.roles == Purpose.GIVEN, -1, self._narrowings_before)

    @cached_property
    def depth(self) -> int | None:
        """That of the runs that calibrate: the latest that are enough. Later ones were chosen from their results."""
        depths, counts = np.unique(self._depths[self.log.among(State.DONE)], return_counts=True)
        return max(depths[(depths >= 0) & (counts >= self.fewest_runs)].tolist(), default=None)

    @property
    def unused(self) -> Mask:
        return self.log.among(State.DONE) & (self._depths > (self.depth or 0))

    @property
    def was_misled(self) -> bool:
        """Tell whether the calibration runs were chosen from a result that was withdrawn later."""
        before, x = self._narrowings_before, self.log.x
        return any(
            before[(x == x[row]).all(axis=1).argmax()] < min(before[row], self.depth or 0)
            for row in np.flatnonzero(self.log.roles == Purpose.WITHDRAWN)
        )

    def fitted(self) -> Self:
        if self.band is not None or self.depth is None:
            return self
        log, ids = self.log, np.flatnonzero(self.log.finished & (self._depths <= self.depth))
        x, y, done = Table(log.x[ids], None, "X", ids), Table(log.y[ids], None, "Y"), log.among(State.DONE)[ids]
        table = RunTable.of(x, y, np.empty((len(ids), 0)), np.arange(len(ids)), done)
        table = replace(table, gradients=log.gradients[ids])
        pattern, encoding = Pattern(flaw="adaptive"), Encoding.of(self.inputs)
        codes = log.crash_codes(self.stated_codes)
        design = Design(self.inputs, self.response, table, pattern, encoding, self.units, codes)
        calibrating = self._depths[ids[done]] == self.depth
        folds = np.where(calibrating, np.cumsum(calibrating) % _FOLDS, TRAINS_ONLY)
        method: Method = ResidualKSoS() if self.response.mesh is None else Modes(len(self.response.names))
        recipe = Recipe(method, (resolved_mean(method, None, design),) * len(self.response.blocks), 0.9, self.seed)
        with workers(None, None):
            return replace(self, band=band_with_crashes(design, Plan(CVPlus(), folds, np.arange(len(folds))), recipe))

    def match(self, level: float | None = None) -> Match:
        """By default the region takes the risk that the waves have left."""
        assert self.band is not None and self.depth is not None
        plausible = self.prior.plausible
        if plausible is None or self.depth < self.narrowings:
            plausible = self._from_prior(_KEPT_POINTS)
        runs = calibration_runs(self.band, self.fewest_runs)
        setting = Setting(self.band, self.law, self.measurements, runs, Agreement.FULL, self.seed, plausible)
        return Match(setting, self.measurements.values, level or round(self.level + self.depth * self.risk, 12))

    def _generator(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.starts), purpose])

    def _from_prior(self, count: int) -> Array:
        return self._generator(0).normal(size=(count, self.law.dimension))

    @one_blas_thread()
    def _from_region(self, count: int) -> Array:
        """Draw from the prior, where the measurements rule nothing out. Points that are likely to crash come last."""
        match, probes = self.match(1 - self.risk), self.measurements.probes
        u, band = from_region(match, count, self._generator(1)), match.setting.band
        if band.crashes is None:
            return u
        chances = band.crashes.chance(band.design.features(probes.points(self.law.physical(u))))
        return u[np.argsort(chances.reshape(count, -1).mean(axis=1) > 0.5, kind="stable")]

    def with_next_wave(self) -> Self:
        """While too few runs have succeeded for a surrogate, a wave is drawn from the whole prior."""
        wave, study = len(self.starts), self.fitted()
        count = max(round(_SPENT[wave] * self.budget) - self.log.asked_for, 1)
        if study.depth is not None:
            u = study._from_region(count + _KEPT_POINTS)
            study = replace(study, narrowings=self.narrowings + 1, prior=Prior(self.law, u[count:]))
        else:
            u = self._from_prior(count)
        # The conditions take turns, in a random order.
        probes = self.measurements.probes
        x = np.resize(self._generator(2).permutation(self.conditions), (count, len(self.inputs)))
        x[:, probes.is_unknown] = self.law.physical(u[:count])
        log = self.log.appending(x, Purpose.PROPOSED if wave else Purpose.FIRST)
        return replace(study, log=log, starts=np.append(self.starts, len(self.log)), band=None)

    def proposing(self, count: int | None) -> tuple[Self, Indices]:
        """Hand out runs. The next wave waits for all of this one, so those that are awaited may come again."""
        study = self if self.log.outstanding.any() or self.is_finished else self.with_next_wave()
        queued = np.flatnonzero(study.log.among(State.QUEUED))
        ids = (queued if len(queued) else np.flatnonzero(study.log.among(State.AWAITED)))[:count]
        return replace(study, log=study.log.marking(ids, State.AWAITED)), ids
