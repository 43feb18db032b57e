"""A reliability study's runs and its stages: a first design, batches, and a random check of the frozen zone."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Self

import numpy as np

from uqbands.data.table import Names, Table
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import one_blas_thread

from . import placing
from .law import Law
from .outcome import SAMPLER_CONFIDENCE, Findings, Zone, findings_of
from .sampler import Pool, RareSet
from .states import REACH, Limits, States

FIRST_SHARE, CHECK_SHARE = 0.27, 0.2  # of the budget
_EXPLORING = 0.25  # of the batches' runs, and three times as much once the known failures are settled
_SETTLED = 1.1  # the zone's probability over that of the sure failures, and one estimate over the last
# However sure the model is, the zone is this much likelier than its failures, so that its edge is tested.
_MARGIN = 1.15
_QUICK_POINTS, _FINAL_POINTS = 2**13, 2**17
_FEWEST_SUCCESSES = 4
_ROUNDING = 6e-4  # of a value: a file may hold only four digits of it


class Purpose(IntEnum):
    FIRST = 0
    NEAR = 1  # the limit state
    EXPLORING = 2
    CHECK = 3
    GIVEN = 4  # the user's own: it trains, and is not counted in the budget


class Progress(IntEnum):
    QUEUED = 0
    AWAITED = 1
    DONE = 2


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
    x: Array
    y: Array
    purposes: Indices
    progress: Indices
    history: Array
    zone: Zone | None = None
    findings: Findings | None = None

    @classmethod
    def start(cls, law: Law, limits: Limits, output_names: Names, budget: int, seed: int) -> Self:
        x, y, none = np.empty((0, law.dimension)), np.empty((0, len(output_names))), np.empty(0, np.intp)
        empty = cls(law, limits, output_names, budget, seed, x, y, none, none, np.empty((0, 4)))
        count = min(max(round(FIRST_SHARE * budget), law.dimension + 6), 20 * law.dimension + 20)
        return empty._queueing(placing.first_design(count, law.dimension, empty._generator()), Purpose.FIRST)

    def _generator(self, stream: int | None = None) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(self.x) + 1 if stream is None else stream])

    def _appending(self, x: Array, purpose: Purpose) -> Self:
        return replace(
            self,
            x=np.vstack([self.x, x]),
            y=np.vstack([self.y, np.full((len(x), self.y.shape[1]), np.nan)]),
            purposes=np.append(self.purposes, np.full(len(x), purpose)),
            progress=np.append(self.progress, np.full(len(x), Progress.QUEUED)),
        )

    def _queueing(self, u: Array, purpose: Purpose) -> Self:
        return self._appending(self.law.physical(u), purpose)

    @property
    def done(self) -> Mask:
        return self.progress == Progress.DONE

    @property
    def is_finished(self) -> bool:
        return self.zone is not None and bool(self.done.all())

    @property
    def _check_runs(self) -> int:
        return round(CHECK_SHARE * self.budget)

    @property
    def _room(self) -> int:
        return self.budget - self._check_runs - int(np.count_nonzero(self.purposes != Purpose.GIVEN))

    @property
    def has_converged(self) -> bool:
        """Whether more runs at the known failures would change little."""
        last = self.history[-2:, 1:]
        return len(last) == 2 and bool(last.max() <= _SETTLED * last.min() or last.max() < 1e-9)

    @property
    def _left_to_explore(self) -> int:
        return 12 + 3 * self.law.dimension - int(np.count_nonzero(self.purposes == Purpose.EXPLORING))

    def states(self) -> States:
        if (count := np.count_nonzero(np.isfinite(self.y).all(axis=1))) < _FEWEST_SUCCESSES:
            raise ValueError(
                f"the study needs {_FEWEST_SUCCESSES} runs that succeed before it can go on, and has {count}"
            )
        return States.of(self.limits, self.x[self.done], self.y[self.done], self.seed)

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
        earlier = self.history[self.history[:, 0] < self.done.sum()]
        return replace(self, history=np.vstack([earlier, [self.done.sum(), *probabilities]]))

    def _with_batch(self, states: States, pool: Pool, count: int) -> Self:
        generator, taken, count = self._generator(), self.law.standard(self.x), min(count, self._room)
        batches = np.isin(self.purposes, (Purpose.NEAR, Purpose.EXPLORING)).sum()
        explored = np.sum(self.purposes == Purpose.EXPLORING)
        exploring = np.ceil(3 * _EXPLORING * count) if self.has_converged else _EXPLORING * (batches + count) - explored
        exploring = int(np.clip(exploring, 0, count)) if len(pool.u) else count
        near = taken[:0]
        if exploring < count:
            near = placing.near_the_limit(
                pool, states.doubt(self.law.physical(pool.u)), taken, count - exploring, generator
            )
        candidates = placing.shell(self.history[-1, 2], self.law.dimension, generator)
        far = placing.unexplored(
            candidates, self._zone_height(states, candidates) < 0, np.vstack([taken, near]), exploring
        )
        return self._queueing(near, Purpose.NEAR)._queueing(far, Purpose.EXPLORING)

    def _frozen(self, states: States) -> Self:
        generator = self._generator()
        height = partial(self._zone_height, states)
        region, _, probabilities = self._surveyed(states, _QUICK_POINTS, generator)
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
        awaited = ~self.done
        if awaited[self.purposes == Purpose.FIRST].mean() > 0.25 or (awaited.any() and self._room <= 0):
            return self
        states = self.states()
        if self._room <= 0:
            return self._frozen(states)
        _, pool, probabilities = self._surveyed(states, _QUICK_POINTS, self._generator())
        noted = self._noting(probabilities)
        if noted.has_converged and noted._left_to_explore <= 0:
            return noted if awaited.any() else noted._frozen(states)
        return noted._with_batch(states, pool, count)

    def proposing(self, count: int | None) -> tuple[Self, Indices]:
        """Hand out new points while the stage has any, and else those still awaited. None stands for a usual batch."""
        has_queue = (self.progress == Progress.QUEUED).any()
        campaign = self if has_queue or self.zone is not None else self._advanced(count or max(self.budget // 15, 4))
        queued = np.flatnonzero(campaign.progress == Progress.QUEUED)
        rows, progress = (queued if len(queued) else np.flatnonzero(~campaign.done))[:count], campaign.progress.copy()
        progress[rows] = Progress.AWAITED
        return replace(campaign, progress=progress), rows

    def _row_of(self, point: Array, taken: Mask) -> int | None:
        """Find a point among the study's own, allowing for rounding. A run still to be done comes first."""
        low, high = self.law.physical(np.array([[-1.0], [1.0]]) * np.ones(self.law.dimension))
        gaps = (np.abs(self.x - point) / (_ROUNDING * np.abs(self.x) + 1e-4 * np.abs(high - low) + 1e-300)).max(axis=1)
        row = int(np.lexsort((taken, gaps))[0])
        return row if gaps[row] <= 1 else None

    def adding(self, inputs: Table, y: Array) -> Self:
        """Take runs in any order. One that was added before is skipped."""
        campaign, y = self, np.where(np.isfinite(y), y, np.nan)
        for place, (point, values) in enumerate(zip(inputs.values, y, strict=True)):
            where, row = inputs.name_rows(np.arange(len(y)) == place), campaign._row_of(point, campaign.done)
            if row is not None and campaign.done[row]:
                if np.allclose(campaign.y[row], values, 1e-3, 0, equal_nan=True):
                    continue
                if self.zone is not None:
                    raise ValueError(
                        f"the run in {where} was added before with another output; no run of this batch was added"
                    )
                row = None
            if row is None and self.zone is not None:
                raise ValueError(
                    f"the model is frozen, and the run in {where} is none of its check runs; no run of this batch was "
                    "added"
                )
            if row is None:
                campaign, row = campaign._appending(point[None], Purpose.GIVEN), len(campaign.x)
            campaign = replace(campaign, x=campaign.x.copy(), y=campaign.y.copy(), progress=campaign.progress.copy())
            campaign.x[row], campaign.y[row], campaign.progress[row] = point, values, Progress.DONE
        return campaign

    @one_blas_thread()
    def concluded(self) -> Self:
        """Return it with its findings. They come from a fit on all the runs, which the bracket does not rest on."""
        states, generator = self.states(), self._generator(0)
        if self.zone is None:
            _, pool, probabilities = self._surveyed(states, 4 * _QUICK_POINTS, generator)
            campaign = self._noting(probabilities)
        else:
            campaign = self
            pool = self.zone.region.pool(partial(self._zone_height, self.zone.states), _FINAL_POINTS, generator)
        failing = states.heights(self.law.physical(pool.u), (0.0,))[0] >= 0
        return replace(campaign, findings=findings_of(states, self.law, pool, failing))

    def check_counts(self) -> tuple[int, int, int]:
        """Return the check runs that failed, those still awaited, and all of them."""
        checks = self.purposes == Purpose.CHECK
        return (
            int(self.limits.failing(self.y[checks & self.done]).sum()),
            int(np.sum(checks & ~self.done)),
            int(checks.sum()),
        )

    def has_surprising_check(self) -> bool:
        """Tell whether the frozen model put some check run on the wrong side."""
        checks = (self.purposes == Purpose.CHECK) & self.done
        if self.zone is None or not checks.any():
            return False
        foreseen = self.zone.states.heights(self.x[checks], (0.0,))[0] >= 0
        return bool((foreseen != self.limits.failing(self.y[checks])).any())

    def failures_outside(self) -> int:
        """Count the failures that were seen and that the frozen zone lacks."""
        if self.zone is None:
            return 0
        trained = self.done & (self.purposes != Purpose.CHECK)
        failed = self.x[trained][self.limits.failing(self.y[trained])]
        return int(np.sum(self.zone.states.heights(failed, (REACH,))[0] < self.zone.region.level))
