"""A reliability study's runs and its stages: a first design, batches, and a random check of the frozen zone."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from uqbands.data.crash_codes import CrashCodes
from uqbands.data.run_log import Purpose, RunLog, State
from uqbands.data.table import Names
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import one_blas_thread

from . import placing
from .law import Law
from .outcome import SAMPLER_CONFIDENCE, Findings, Zone, findings_of
from .sampler import Pool, RareSet
from .states import REACH, Limits, States, in_crash_region

FIRST_SHARE, CHECK_SHARE = 0.27, 0.2  # of the budget
_EXPLORING = 0.25  # of the batches' runs, and all once the known failures are settled
_SETTLED = 1.1  # the zone's probability over that of the sure failures, and one estimate over the last
# However sure the model is, the zone is this much likelier than its failures, so that its edge is tested.
_MARGIN = 1.15
_QUICK_POINTS, _FINAL_POINTS = 2**13, 2**17
FEWEST_SUCCESSES = 4
_MOST = 0.75  # of the first design: the study waits for that many, and replaces lost jobs if fewer are left
_ZONE_WITHOUT_FAILURES = 1e-3  # its probability: a check of a far rarer one would bound nothing that matters


def fewest_runs(dimension: int) -> int:
    return 2 * dimension + 25


@dataclass(frozen=True, eq=False)
class Campaign:
    """Each step returns a new one. `history` has each fit's runs, and its lowest, likeliest and highest figure."""

    law: Law
    limits: Limits
    output_names: Names
    budget: int
    seed: int
    log: RunLog
    stated_codes: CrashCodes
    history: Array
    zone: Zone | None = None
    findings: Findings | None = None

    @classmethod
    def start(cls, law: Law, limits: Limits, output_names: Names, budget: int, seed: int, codes: CrashCodes) -> Self:
        log = RunLog.empty(law.dimension, len(output_names))
        empty = cls(law, limits, output_names, budget, seed, log, codes, np.empty((0, 4)))
        return empty._with_first_runs(empty._first_runs)

    @property
    def _first_runs(self) -> int:
        return min(max(round(FIRST_SHARE * self.budget), self.law.dimension + 6), 20 * self.law.dimension + 20)

    def _with_first_runs(self, count: int) -> Self:
        return self._queueing(placing.first_design(count, self.law.dimension, self._generator()), Purpose.FIRST)

    def _generator(self, stream: int | None = None) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.log) + 1 if stream is None else stream])

    def _queueing(self, u: Array, purpose: Purpose) -> Self:
        return replace(self, log=self.log.appending(self.law.physical(u), purpose))

    @property
    def crash_codes(self) -> CrashCodes:
        return self.stated_codes.with_those_in(self.log.x[self.log.finished], self.log.y[self.log.finished])

    def with_log(self, log: RunLog) -> Self:
        changed = replace(self, log=log, findings=None)
        return replace(changed, log=log.with_crashes(changed.crash_codes.marking(log.y)))

    @property
    def is_finished(self) -> bool:
        return self.zone is not None and not self.log.outstanding.any()

    @property
    def _check_runs(self) -> int:
        return round(CHECK_SHARE * self.budget)

    @property
    def _room(self) -> int:
        return self.budget - self._check_runs - self.log.asked_for

    @property
    def has_converged(self) -> bool:
        """Whether more runs at the known failures would change little."""
        last = self.history[-2:, 1:]
        return len(last) == 2 and bool(last.max() <= _SETTLED * last.min() or last.max() < 1e-9)

    def states(self, rows: Mask, is_tested: bool = True) -> States:
        if (count := np.count_nonzero(self.log.among(State.DONE))) < FEWEST_SUCCESSES:
            raise ValueError(
                f"the study needs {FEWEST_SUCCESSES} runs that succeed before it can go on, and has {count}. Mend the "
                "simulator and add its results, which replace the crashes; or give up on lost jobs with "
                + option("markLost")
            )
        x, crashed, probes = (
            self.log.x[rows],
            self.log.among(State.CRASHED)[rows],
            self.log.roles[rows] == Purpose.PROBE,
        )
        # A probe that crashed would make the region seem as small as its own step.
        kept = ~crashed | (in_crash_region(self.law.standard(x), crashed, is_tested) & ~probes)
        return States.of(self.limits, x[kept], self.log.results[rows][kept], self.seed)

    def scattered(self, states: States) -> Mask:
        """Mark the runs with no output that lie in none of this model's crash regions."""
        crashed = self.log.among(State.CRASHED)
        crashed[crashed] = ~states.explains_crash(self.log.x[crashed])
        return crashed

    def _zone_height(self, states: States, u: Array) -> Array:
        return states.heights(self.law.physical(u), (REACH,))[0]

    def _surveyed(self, states: States, size: int, generator: np.random.Generator) -> tuple[RareSet, Pool, Array]:
        """Return the zone, a sample of it, and the probabilities of its sure failures, its likely ones and itself."""
        height = partial(self._zone_height, states)
        region = RareSet.of(height, self.law.dimension, generator)
        pool = region.pool(height, size, generator)
        surely, likely = states.heights(self.law.physical(pool.u), (-REACH, 0.0)) >= 0
        return region, pool, np.array([pool.weights @ surely, pool.weights @ likely, pool.weights.sum()]).clip(max=1)

    def _noting(self, probabilities: Array) -> Self:
        runs = self.log.finished.sum()
        return replace(self, history=np.vstack([self.history[self.history[:, 0] < runs], [runs, *probabilities]]))

    def _with_batch(self, states: States, pool: Pool, count: int) -> Self:
        generator, count = self._generator(), min(count, self._room)
        u, kept = self.law.standard(self.log.x), ~self.log.among(State.LOST)
        probes = placing.beside(u[self.scattered(states)], u[kept])[: count // 2]
        taken, count = np.vstack([u[kept], probes]), count - len(probes)
        near_runs, far_runs = (np.count_nonzero(self.log.roles == role) for role in (Purpose.NEAR, Purpose.EXPLORING))
        exploring = int(np.clip(_EXPLORING * (near_runs + far_runs + count) - far_runs, 0, count))
        near = taken[:0]
        if exploring < count and len(pool.u) and not self.has_converged:
            doubt = states.doubt(self.law.physical(pool.u))
            near = placing.near_the_limit(pool, doubt, taken, count - exploring, generator)
        candidates, weights = placing.ball(self.history[-1, 2], self.law.dimension, generator)
        if np.count_nonzero(outside := self._zone_height(states, candidates) < 0) >= count:
            candidates, weights = candidates[outside], weights[outside]
        far = placing.unexplored(candidates, weights, np.vstack([taken, near]), count - len(near))
        return self._queueing(near, Purpose.NEAR)._queueing(probes, Purpose.PROBE)._queueing(far, Purpose.EXPLORING)

    def _frozen(self, states: States) -> Self:
        generator = self._generator()
        height = partial(self._zone_height, states)
        region, _, probabilities = self._surveyed(states, _QUICK_POINTS, generator)
        if not probabilities[1]:
            region = RareSet.of(height, self.law.dimension, generator, _ZONE_WITHOUT_FAILURES)
        region = region.at_least(_MARGIN * probabilities[1], height, 2 * _QUICK_POINTS, generator)
        pool = region.pool(height, _FINAL_POINTS, generator)
        likely = states.heights(self.law.physical(pool.u), (0.0,))[0] >= 0
        sets: list[Mask] = [
            np.ones(len(likely), bool),
            *([likely] if pool.weights @ likely > 0.1 * pool.weights.sum() else []),
        ]
        error = max(pool.error(own, SAMPLER_CONFIDENCE) / float(pool.weights @ own) for own in sets)
        checks = pool.u[generator.choice(len(pool.u), self._check_runs, p=pool.weights / pool.weights.sum())]
        frozen = replace(
            self._noting(probabilities), zone=Zone(states, region, min(float(pool.weights.sum()), 1.0), error)
        )
        return frozen._queueing(checks, Purpose.CHECK)

    @one_blas_thread()
    def _advanced(self, count: int) -> Self:
        """Queue the next batch, or the check. That waits for most of the first design, and the check for every run."""
        awaited, first = self.log.outstanding, (self.log.roles == Purpose.FIRST) & ~self.log.among(State.LOST)
        if self._room > 0 and first.sum() < _MOST * self._first_runs:
            return self._with_first_runs(min(self._first_runs - int(first.sum()), self._room))
        if np.sum(first & ~awaited) < _MOST * first.sum() or (awaited.any() and self._room <= 0):
            return self
        states = self.states(self.log.finished)
        if self._room <= 0:
            return self._frozen(states)
        _, pool, probabilities = self._surveyed(states, _QUICK_POINTS, self._generator())
        return self._noting(probabilities)._with_batch(states, pool, count)

    def proposing(self, count: int | None) -> tuple[Self, Indices]:
        """Hand out new points while the stage has any, and else those still awaited. None stands for a usual batch."""
        is_ready = self.log.among(State.QUEUED).any() or self.zone is not None
        campaign = self if is_ready else self._advanced(count or max(self.budget // 15, 4))
        queued = campaign.log.among(State.QUEUED)
        rows = np.flatnonzero(queued if queued.any() else campaign.log.outstanding)[:count]
        return replace(campaign, log=campaign.log.marking(rows, State.AWAITED)), rows

    @one_blas_thread()
    def concluded(self) -> Self:
        """Return it with its findings. They come from a fit on all the runs, which the bracket does not rest on."""
        generator, finished = self._generator(0), self.log.finished
        if self.zone is None:
            is_probed = bool((self.log.roles[finished] == Purpose.PROBE).any())
            scattered = self.scattered(states := self.states(finished, is_probed))
            _, pool, probabilities = self._surveyed(states, 4 * _QUICK_POINTS, generator)
            campaign = self._noting(probabilities)
        else:
            # Check runs lie close together, so a few lost jobs among them would pass for a crash region.
            scattered, campaign = self.scattered(self.zone.states), self
            states = self.states(finished & ~scattered)
            pool = self.zone.region.pool(partial(self._zone_height, self.zone.states), _FINAL_POINTS, generator)
        searched = self.law.standard(self.log.x[finished & ~np.isin(self.log.roles, (Purpose.NEAR, Purpose.CHECK))])
        return replace(campaign, findings=findings_of(states, self.law, pool, np.flatnonzero(scattered), searched))
