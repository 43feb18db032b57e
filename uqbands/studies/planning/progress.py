"""An enrichment as an immutable record: each step returns a new one.

The proof rests on random runs that no choice has seen. They are set aside among the first runs, or drawn last. Given
the chosen runs, they are exchangeable with a new one, so CV+ over them alone keeps its proof, and every run trains.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.plans import CVPlus, Plan, calibration_runs_wanted, make_plan, usual_calibration
from uqbands.conformal.predictor import Predictor, promise_so_far
from uqbands.conformal.ranking.promise import Promise
from uqbands.conformal.typical import typical_widths
from uqbands.data.design import Design
from uqbands.data.run_log import Additions, Purpose, RunLog, State, how_to_withdraw
from uqbands.data.runs import Outcome, Role, RunTable
from uqbands.data.table import listed
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices
from uqbands.studies.fitting import fitted_band

from .drift import changed_output, check_inputs, covered_runs, is_one_function
from .opening import Opening
from .proposals import MAX_PROPOSALS, Sampler, Target, guide_of, is_new, propose
from .schedule import MIN_GUIDING_RUNS, Schedule, calibration_size
from .variance import space_filling


def log_of(band: Band) -> RunLog:
    """Start a study's table from a band's rows. One whose inputs are missing cannot be told from any other."""
    design = band.design.reserving(band.plan.calibrating) if band.plan.calibration.holds_runs_out else band.design
    table = design.table[np.isfinite(design.table.x.sum(axis=1))]
    kinds = [table.roles == Role.ADAPTIVE, table.roles != Role.FREE]
    roles = np.select(kinds, [Purpose.GIVEN, Purpose.CALIBRATION], Purpose.FIRST)
    states = np.where(table.outcomes == Outcome.FAILED, State.CRASHED, State.DONE)
    return RunLog(table.x, table.y, roles, states, table.gradients)


def with_runs_set_aside(band: Band, promise: Promise, budget: int | None = None) -> Design:
    """Return the band's design with the runs that will carry the proof. Under CV+ they are drawn by the seed alone."""
    design, runs = band.design, band.plan.calibrating
    if design.has_runs_set_aside or design.is_pooled:
        return design
    if not band.plan.calibration.holds_runs_out:
        groups = np.random.default_rng(band.recipe.seed).permutation(np.unique(design.groups[runs]))
        least = calibration_runs_wanted(promise, design.x, design.group_count)
        size = calibration_size(budget or 2 * len(groups), promise, least)
        if size > len(groups) - MIN_GUIDING_RUNS:
            size = calibration_size(len(groups), promise, least)
        runs = np.flatnonzero(np.isin(design.groups, groups[:size]))
    return design.reserving(runs)


@dataclass(frozen=True, eq=False)
class Progress:
    fit: Band | Opening
    promise: Promise
    schedule: Schedule | None = None

    @classmethod
    def of(cls, band: Band, promise: Promise, schedule: Schedule | None = None) -> Self:
        return cls(replace(band, additions=band.additions or Additions(log_of(band))), promise, schedule)

    @property
    def additions(self) -> Additions:
        assert self.fit.additions is not None
        return self.fit.additions

    @property
    def log(self) -> RunLog:
        return self.additions.log

    def noting(self, **changes: object) -> Self:
        """Change the study's record, and not its band."""
        return replace(self, fit=replace(self.fit, additions=replace(self.additions, **changes)))  # type: ignore[arg-type]

    def describing(self, design: Design) -> Self:
        """Take the same design, with other units or another provenance."""
        return replace(self, fit=replace(self.fit, design=design))

    @cached_property
    def predictor(self) -> Predictor | None:
        return (
            Predictor(self.fit, promise_so_far(self.promise, self.fit.design)) if isinstance(self.fit, Band) else None
        )

    @cached_property
    def design(self) -> Design:
        """The design to go on from: its calibration runs are set aside."""
        if isinstance(self.fit, Opening):
            return self.fit.design
        return with_runs_set_aside(self.fit, self.promise, self.schedule.budget if self.schedule else None)

    @cached_property
    def guide(self) -> Predictor | None:
        return self.predictor and guide_of(self.predictor, self.design)

    def _plan(self, design: Design) -> Plan:
        promise, recipe = promise_so_far(self.promise, design), self.fit.recipe
        calibration = self.schedule.calibration if self.schedule else None
        if isinstance(self.fit, Band) and not (design.is_pooled or (self.schedule and self.schedule.last_runs)):
            calibration = self.fit.plan.calibration
        elif calibration is None or (design.is_pooled and calibration.holds_runs_out):
            calibration = usual_calibration(design.group_count, promise, recipe)
        if isinstance(calibration, CVPlus) and calibration.folds is not None:
            groups = design.groups[design.set_aside] if design.has_runs_set_aside else design.groups
            calibration = CVPlus(max(min(calibration.folds, len(np.unique(groups))), 2))
        return make_plan(design, calibration, promise, recipe)

    def _has_all_last_runs(self, design: Design, log: RunLog) -> bool:
        """No run may be waited for or left out because of its output, so all that were drawn must be in."""
        schedule = self.schedule
        assert schedule is not None
        if not schedule.has_begun_to_draw(log) or schedule.drawn(log, State.AWAITED):
            return False
        is_spent = not schedule.room(log) or not is_new(design, schedule.draws, log.x).any()
        return schedule.drawn(log, State.DONE) >= schedule.last_runs or is_spent

    def refitted(self, design: Design, additions: Additions) -> Self:
        """Fit this design, on its last runs if they are all in. A study's first runs may be too few for any band."""
        log, schedule, plan = additions.log, self.schedule, None
        if schedule is not None and schedule.last_runs:
            design = design.pooled("pending")
            if self._has_all_last_runs(design, log):
                with suppress(ValueError):  # so many crashed that the promise cannot be kept
                    proven = design.calibrating_at(log.x[(log.roles == Purpose.CHECK) & log.among(State.DONE)])
                    design, plan = proven, self._plan(proven)
        try:
            plan = plan or self._plan(design)
        except ValueError:
            if schedule is None or not design.is_pooled:
                raise
            return replace(self, fit=Opening(design, self.fit.recipe, additions))
        return replace(self, fit=fitted_band(design, plan, self.fit.recipe, additions)).stopping()

    @cached_property
    def is_narrow_enough(self) -> bool:
        if (schedule := self.schedule) is None or schedule.width is None or self.predictor is None:
            return False
        return bool((typical_widths(self.predictor) <= schedule.width).all())

    def stopping(self) -> Self:
        """Once the band is as narrow as was asked, cut the budget to what the proof still needs."""
        schedule, log = self.schedule, self.log
        if schedule is None or schedule.has_begun_to_draw(log):
            return self
        if not self.is_narrow_enough or self.stage()[0] == Purpose.EXPLORING:
            return self
        budget = schedule.spent(log) + schedule.to_draw(log, self._crash_chance)
        return replace(self, schedule=replace(schedule, budget=budget))

    def with_log(self, log: RunLog) -> Self:
        """A lost job no longer teaches the band where runs crash, and a withdrawn result no longer trains it."""
        before, unfitted = self.log, self.additions.unfitted
        lost = np.flatnonzero(log.among(State.LOST)[: len(before)] & ~before.among(State.LOST))
        withdrawn = lost[before.states[lost] == State.DONE]
        if len(first := withdrawn[np.isin(before.roles[withdrawn], (Purpose.FIRST, Purpose.CALIBRATION))]):
            raise ValueError(
                f"the run(s) {listed(first)} are of the first design, which the guarantee rests on: mend them in their "
                "table, and start a study from that"
            )
        covered = None if len(withdrawn) else self.additions.covered
        noted = self.noting(log=log, unfitted=np.setdiff1d(unfitted, lost), covered=covered)
        fitted = np.setdiff1d(lost[before.finished[lost]], unfitted)
        if not len(fitted) and Purpose.CHECK not in before.roles[lost]:
            return noted
        return noted.refitted(self._without(fitted), noted.additions)

    def _without(self, rows: Indices) -> Design:
        design = self.design.pooled("pending") if self.schedule and self.schedule.last_runs else self.design
        return design.without(self.log.x[rows], self.log.y[rows])

    def adding(self, added: RunTable, log: RunLog, ids: Indices, force: bool) -> Self:
        """`log` already has the runs `ids`."""
        if not force:
            check_inputs(self.design, self.log, added.x)
        additions = replace(self._after_testing(added, (log.roles[ids] != Purpose.GIVEN).all(), force), log=log)
        replaced = np.intersect1d(ids, np.flatnonzero(self.log.among(State.CRASHED)))
        design = self._without(replaced).with_adaptive_runs(replace(added, gradients=log.gradients[ids]))
        return self.refitted(design, replace(additions, log=log.with_crashes(design.crash_codes)))

    def with_late_gradients(self, log: RunLog, refit: bool) -> Self:
        """Give the runs that are in the design the derivatives that `log` has for them."""
        table, done = self.design.table, np.flatnonzero(log.among(State.DONE))
        by_run = {
            run.tobytes(): log.gradients[row] for row, run in zip(done, np.hstack([log.x, log.y])[done], strict=True)
        }
        unknown = np.full(log.gradients.shape[1], np.nan)
        gradients = np.array([by_run.get(run.tobytes(), unknown) for run in np.hstack([table.x, table.y])])
        design = replace(self.design, table=replace(table, gradients=gradients))
        return self.refitted(design, replace(self.additions, log=log)) if refit else self.describing(design)

    def _after_testing(self, added: RunTable, are_proposed: bool, force: bool) -> Additions:
        """Refuse runs that seem to come from another simulator, unless they are forced in."""
        earlier, forced = self.additions.covered, self.additions.forced
        cleared = Additions(self.log)
        if self.predictor is None:
            return cleared
        batch = covered_runs(self.predictor, added)
        earlier = batch[:0] if earlier is None else earlier
        change = changed_output(
            earlier, batch, lambda block: are_proposed and is_one_function(self.design, added, block)
        )
        if change is None:
            return replace(cleared, covered=np.vstack([earlier, batch]), forced=forced)
        block, inside, count = change
        if force:
            return replace(cleared, forced=forced + max(count, len(added)))
        name = self.design.output_names[block] if self.design.response.mesh is None else "their field"
        kept = self.additions.unfitted
        withdrawal = f". If the runs {listed(kept, len(kept))} are wrong, withdraw them {how_to_withdraw()}"
        raise ValueError(
            f"of the last {count} runs that lie apart from each other, only {inside} have {name} inside the band, so "
            "the simulator seems to have changed, and the band was not refitted. If it has, fit a new band on its "
            f"runs, with the old ones as a coarse code ({option('uqbands.MultiFidelity')}). If not, insist with "
            f"{option('force=True')}{withdrawal if len(kept) else ''}"
        )

    @cached_property
    def _crash_chance(self) -> float:
        """That of a random run. Chosen runs avoid the crashes, so their own share would be too low."""
        assert self.schedule is not None
        if self.predictor is None:
            return float(self.log.among(State.CRASHED).sum() / (self.log.finished.sum() or 1))
        return float(self.predictor.crash_chance(self.schedule.candidates[:1000]).mean())

    @cached_property
    def _new_draws(self) -> Array:
        assert self.schedule is not None
        return self.schedule.draws[is_new(self.design, self.schedule.draws, self.log.x)]

    def stage(self) -> tuple[Purpose, int, int]:
        """Return what the next runs are for, how many of them may be handed out now, and the usual batch."""
        schedule, log = self.schedule, self.log
        if schedule is None:
            return Purpose.PROPOSED, MAX_PROPOSALS, 10
        room, is_idle = schedule.room(log), not log.outstanding.any()
        if self.design.pattern.flaw == "pending":
            to_draw = schedule.to_draw(log, self._crash_chance)
            if schedule.has_begun_to_draw(log) or room <= to_draw:
                to_draw = to_draw or min(room, schedule.batch_size) * is_idle  # some category still lacks runs
                return Purpose.CHECK, (to_draw := min(to_draw, len(self._new_draws))), to_draw
            room -= to_draw
        first = schedule.first_size(len(self.design.inputs), Promise(self.promise.level).fewest_runs())
        if (missing := first - schedule.spent(log)) > 0:
            return Purpose.EXPLORING, room, missing
        if self.predictor is None:
            return Purpose.EXPLORING, room, schedule.batch_size * is_idle
        return Purpose.PROPOSED, room, room if room < 1.5 * schedule.batch_size else schedule.batch_size

    @property
    def is_finished(self) -> bool:
        is_idle = not (self.log.outstanding.any() or len(self.additions.unfitted))
        return is_idle and (self.schedule is None or not self.stage()[1])

    def proposing(self, count: int | None, sampler: Sampler | None, target: Target) -> tuple[Self, Indices]:
        """Hand out new runs, up to `count` and within the stage. None stands for its usual batch."""
        (purpose, most, usual), log, design = self.stage(), self.log, self.design
        if self.schedule is not None:
            sampler = self.schedule.sample
        if (count := min(usual if count is None else count, most, MAX_PROPOSALS)) <= 0:
            return self, np.empty(0, np.intp)
        unseen = log.outstanding | np.isin(np.arange(len(log)), self.additions.unfitted)
        if purpose == Purpose.CHECK:
            x = self._new_draws[:count]
        elif purpose == Purpose.EXPLORING or self.guide is None:
            assert self.schedule is not None
            x, features = self.schedule.candidates, design.encoding.for_fitting
            x, seen = x[is_new(design, x, log.x[unseen])], design.x[~design.set_aside]
            x = x[space_filling(features(x), min(count, len(x)), features(np.vstack([seen, log.x[unseen]])))]
        else:
            x = propose(self.guide, count, sampler, target, (self.fit.recipe.seed + len(log)) % 2**32, log.x[unseen])
        return self.noting(log=log.appending(x, purpose, State.AWAITED)), len(log) + np.arange(len(x))
