"""A reliability study's stages: an initial design, active learning, and a random check of the frozen model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from uqbands.data.columns import Column, Encoding
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.gradients import wrong_gradients
from uqbands.data.provenance import Provenance
from uqbands.data.run_log import Purpose, RunLog, State
from uqbands.data.table import Names
from uqbands.front_end import option
from uqbands.metrics import coverage_interval
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import one_blas_thread

from . import acquisition
from .findings import Findings, findings_of
from .law import Law
from .model import MARGIN_STDS, LimitStateModel, LimitStates, gradient_doubts, in_crash_region
from .sampler import Performance, RareEvent, WeightedSample

CONFIDENCE, _SAMPLER_CONFIDENCE, _CHECK_CONFIDENCE = 0.95, 0.995, 0.955  # the last two risks add up to the first
MIN_SUCCESSES = 4
_INITIAL_SHARE, _CHECK_SHARE = 0.27, 0.2  # of the budget
_EXPLORING_SHARE = 0.25  # of the batches' runs. Once the estimate has converged, all of them explore
_CONVERGED_RATIO = 1.1  # between the highest and the lowest probability of the last two fits
_MIN_ENLARGEMENT = 1.15  # of the predicted failure probability, so that check runs test even a confident model's edge
_MIN_INITIAL_SHARE = 0.75  # of the initial design: the study waits for that many, and replaces lost jobs below it
_PROBABILITY_WITHOUT_FAILURES = 1e-3  # of the domain to check: a far rarer one would bound nothing that matters
_QUICK_POINTS, _FINAL_POINTS = 2**13, 2**17


@dataclass(frozen=True, eq=False)
class EnlargedDomain:
    """The frozen model's failure domain, enlarged by its uncertainty. The check runs are drawn at random in it."""

    model: LimitStateModel
    event: RareEvent
    probability: float
    relative_error: float  # the sampler's

    def interval(self, failures: int, undecided: int, runs: int) -> tuple[float, float]:
        """The check runs' failures are binomial, whatever the model. A run with no outcome may go either way."""
        low = max(1 - self.relative_error, 0) * coverage_interval(failures, runs, _CHECK_CONFIDENCE)[0]
        high = (1 + self.relative_error) * coverage_interval(failures + undecided, runs, _CHECK_CONFIDENCE)[1]
        return self.probability * low, min(self.probability * high, 1.0)


@dataclass(frozen=True, eq=False)
class Campaign:
    """The whole state of a study. Each step returns a new one."""

    law: Law
    limit_states: LimitStates
    output_names: Names
    inputs: tuple[Column, ...]
    units: Names  # of the inputs, then of the outputs
    provenance: Provenance
    budget: int
    seed: int
    log: RunLog
    stated_codes: CrashCodes
    history: Array  # a row for each fit: its number of runs, and its lower, central and upper probability
    domain: EnlargedDomain | None = None  # once the model is frozen
    findings: Findings | None = None

    @classmethod
    def start(cls, law: Law, output_names: Names, failed: Any, **told: Any) -> Self:
        """`told` are its other fields, but for those that runs fill in."""
        log, codes = RunLog.empty(len(law.names), len(output_names)), CrashCodes.stated(failed, len(output_names))
        first = cls(law=law, output_names=output_names, log=log, stated_codes=codes, history=np.empty((0, 4)), **told)
        return first._advanced(0)

    def _across_categories(self, u: Array) -> Array:
        """Deal the points evenly among each input's categories: a wide law would favour the first and the last."""
        if not self.law.steps:
            return u
        x = self.law.physical(u)
        for steps, variable in zip(self.law.steps, self.law.stepped, strict=True):
            if self.inputs[steps.place].is_category:
                x[:, steps.place] = steps.values[u[:, variable].argsort().argsort() * len(steps.values) // len(u)]
        return self.law.standard(x)

    def _generator(self, stream: int | None = None) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.log) + 1 if stream is None else stream])

    def _queueing(self, u: Array, purpose: Purpose) -> Self:
        return replace(self, log=self.log.appending(self.law.physical(u), purpose))

    def with_log(self, log: RunLog) -> Self:
        return replace(self, log=log.with_crashes(log.crash_codes(self.stated_codes)), findings=None)

    @property
    def is_finished(self) -> bool:
        return self.domain is not None and not self.log.outstanding.any()

    def _fit(self, rows: Mask, tests_clusters: bool = True) -> LimitStateModel:
        if (count := np.count_nonzero(self.log.among(State.DONE))) < MIN_SUCCESSES:
            raise ValueError(
                f"the study needs {MIN_SUCCESSES} runs that succeed before it can go on, and has {count}. Mend the "
                f"simulator and add its results, which replace the crashes, or drop lost jobs with {option('markLost')}"
            )
        x, crashed = self.log.x[rows], self.log.among(State.CRASHED)[rows]
        in_region = in_crash_region(self.law.standard(x), crashed, tests_clusters)
        # A probe that crashed would make the region seem as small as the probe's step.
        kept = ~crashed | (in_region & (self.log.roles[rows] != Purpose.PROBE))
        observed = x[kept], self.log.results[rows][kept], self.log.gradients[rows][kept]
        return LimitStateModel.of(self.limit_states, Encoding.of(self.inputs), *observed, self.seed)

    def _unexplained_crashes(self, model: LimitStateModel) -> Mask:
        crashed = self.log.among(State.CRASHED)
        crashed[crashed] = ~model.explains_crash(self.log.x[crashed])
        return crashed

    def _upper_performance(self, model: LimitStateModel) -> Performance:
        """Return the performance function, of u, whose event is the enlarged failure domain."""
        return lambda u: model.performance(self.law.physical(u), MARGIN_STDS)[0]

    def _estimated(
        self, model: LimitStateModel, size: int, generator: np.random.Generator
    ) -> tuple[Self, RareEvent, WeightedSample]:
        """Add this model's probabilities to the history. Also return its enlarged failure domain and a sample of it."""
        upper, runs = self._upper_performance(model), float(self.log.finished.sum())
        event = RareEvent.of(upper, self.law.dimension, generator, stepped=self.law.stepped)
        sample = event.sample(upper, size, generator)
        surely, likely = model.performance(self.law.physical(sample.u), -MARGIN_STDS, 0.0) >= 0
        row = [runs, sample.probability(surely), sample.probability(likely), sample.probability()]
        return replace(self, history=np.vstack([self.history[self.history[:, 0] < runs], row])), event, sample

    def _with_batch(self, model: LimitStateModel, sample: WeightedSample, count: int) -> Self:
        """Queue probes beside unexplained crashes, runs near the limit state, and runs that explore."""
        generator, u = self._generator(), self.law.standard(self.log.x)
        runs, recent = u[~self.log.among(State.LOST)], self.history[-2:, 1:]
        probes = acquisition.crash_probes(u[self._unexplained_crashes(model)], runs)[: count // 2]
        runs, count, near = np.vstack([runs, probes]), count - len(probes), u[:0]
        near_runs, far_runs = (np.count_nonzero(self.log.roles == role) for role in (Purpose.NEAR, Purpose.EXPLORING))
        exploring = int(np.clip(_EXPLORING_SHARE * (near_runs + far_runs + count) - far_runs, 0, count))
        has_converged = len(recent) == 2 and (recent.max() <= _CONVERGED_RATIO * recent.min() or recent.max() < 1e-9)
        if exploring < count and len(sample.u) and not has_converged:
            u_function = model.u_function(self.law.physical(sample.u))
            sample = sample._replace(u=self.law.centred(sample.u))
            near = acquisition.near_limit_state(sample, u_function, runs, count - exploring, generator)
        candidates, weights = acquisition.exploration_candidates(self.history[-1, 2], self.law.dimension, generator)
        candidates = self._across_categories(candidates)
        if np.count_nonzero(outside := self._upper_performance(model)(candidates) < 0) >= count:
            candidates, weights = candidates[outside], weights[outside]
        far = acquisition.maximin(candidates, weights, np.vstack([runs, near]), count - len(near))
        return self._queueing(near, Purpose.NEAR)._queueing(probes, Purpose.PROBE)._queueing(far, Purpose.EXPLORING)

    def _frozen(self, model: LimitStateModel, check_runs: int) -> Self:
        """Fix the enlarged failure domain for good, and queue the check runs."""
        generator, upper = self._generator(), self._upper_performance(model)
        campaign, event, _ = self._estimated(model, _QUICK_POINTS, generator)
        if not (estimate := campaign.history[-1, 2]):
            event = RareEvent.of(
                upper, self.law.dimension, generator, _PROBABILITY_WITHOUT_FAILURES, stepped=self.law.stepped
            )
        event = event.enlarged(_MIN_ENLARGEMENT * estimate, upper, 2 * _QUICK_POINTS, generator)
        sample = event.sample(upper, _FINAL_POINTS, generator)
        total, likely = float(sample.weights.sum()), model.fails(self.law.physical(sample.u))
        error = sample.error(True, _SAMPLER_CONFIDENCE) / total
        if (likely_part := sample.probability(likely)) > 0.1 * total:
            error = max(error, sample.error(likely, _SAMPLER_CONFIDENCE) / likely_part)
        checks = generator.choice(sample.u, check_runs, p=sample.weights / total)
        domain = EnlargedDomain(model, event, sample.probability(), error)
        return replace(campaign, domain=domain)._queueing(checks, Purpose.CHECK)

    @one_blas_thread()
    def _advanced(self, count: int) -> Self:
        """Queue the next stage, if it can start. A batch waits for most of the initial design, the check for all."""
        dimension, check_runs = self.law.dimension, round(_CHECK_SHARE * self.budget)
        planned = min(max(round(_INITIAL_SHARE * self.budget), dimension + 6), 20 * dimension + 20)
        room, awaited = self.budget - check_runs - self.log.asked_for, self.log.outstanding
        initial = (self.log.roles == Purpose.FIRST) & ~self.log.among(State.LOST)
        if room > 0 and initial.sum() < _MIN_INITIAL_SHARE * planned:
            design = acquisition.initial_design(min(planned - int(initial.sum()), room), dimension, self._generator())
            return self._queueing(self._across_categories(design), Purpose.FIRST)
        if np.sum(initial & ~awaited) < _MIN_INITIAL_SHARE * initial.sum() or (awaited.any() and room <= 0):
            return self
        model = self._fit(self.log.finished)
        if room <= 0:
            return self._frozen(model, check_runs)
        campaign, _, sample = self._estimated(model, _QUICK_POINTS, self._generator())
        return campaign._with_batch(model, sample, min(count, room))

    @property
    def batch_size(self) -> int:
        return max(self.budget // 15, 4)

    def proposing(self, count: int | None) -> tuple[Self, Indices]:
        """Hand out new points while the stage has any, and else those still awaited. None stands for a usual batch."""
        is_ready = self.log.among(State.QUEUED).any() or self.domain is not None
        campaign = self if is_ready else self._advanced(count or self.batch_size)
        queued = campaign.log.among(State.QUEUED)
        rows = np.flatnonzero(queued if queued.any() else campaign.log.outstanding)[:count]
        return replace(campaign, log=campaign.log.marking(rows, State.AWAITED)), rows

    @one_blas_thread()
    def concluded(self) -> Self:
        """Add the findings. They come from a fit on all the runs, on which the confidence interval does not rest."""
        generator, finished = self._generator(0), self.log.finished
        if self.domain is None:
            model = self._fit(finished, tests_clusters=Purpose.PROBE in self.log.roles[finished])
            crashes = self._unexplained_crashes(model)
            campaign, _, sample = self._estimated(model, 4 * _QUICK_POINTS, generator)
        else:
            # Check runs lie close together, so a few lost jobs among them would pass for a crash region.
            crashes, campaign = self._unexplained_crashes(self.domain.model), self
            model = self._fit(finished & ~crashes)
            sample = self.domain.event.sample(self._upper_performance(self.domain.model), _FINAL_POINTS, generator)
        explored = self.law.standard(self.log.x[finished & ~np.isin(self.log.roles, (Purpose.NEAR, Purpose.CHECK))])
        return replace(campaign, findings=findings_of(model, self.law, sample, np.flatnonzero(crashes), explored))

    @cached_property
    @one_blas_thread()
    def gradient_lines(self) -> list[str]:
        """Name the derivatives that disagree with the values. Each fit has left such ones out."""
        ids, lines = np.flatnonzero(self.log.among(State.DONE)), list[str]()
        observed = self.log.x[ids], self.log.y[ids], self.log.gradients[ids]
        for output, name in enumerate(self.output_names):
            doubts = gradient_doubts(Encoding.of(self.inputs), *observed, output, self.seed)
            lines += wrong_gradients(name, doubts, self.law.names, ids.take, "run")
        return lines
