"""From the user's budget and options to a study's first state."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqbands.conformal.plans import calibration_runs_wanted
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.design import Design
from uqbands.data.options import check_count, check_size
from uqbands.data.run_log import Purpose
from uqbands.data.runs import Role
from uqbands.numerics.arrays import Array
from uqbands.studies.laws import follow_law
from uqbands.studies.planning.progress import Progress
from uqbands.studies.planning.proposals import CANDIDATES, CANDIDATES_FOR_A_THRESHOLD, Target, is_new
from uqbands.studies.planning.schedule import MAX_BUDGET, Schedule, calibration_size

from .population import is_law, own_stream, sampler_of


def widths_in(width: Any, design: Design, target: Target) -> Array | None:
    """Return one for all outputs, or one for each. Those of outputs that do not matter are infinite."""
    if width is None:
        return None
    for each in np.ravel(np.array(width, object)):
        check_size("width", each)
    widths, count = np.ravel(width).astype(float), len(design.output_names)
    if len(widths) not in (1, count):
        raise ValueError(f"width must be one number, or one for each of the {count} output(s); got {len(widths)}")
    return widths if target.output is None else np.where(np.arange(count) == target.output, widths, np.inf)


def _samples(progress: Progress, population: Any, size: int, room: int, last_runs: int) -> tuple[Array, Array]:
    """Return the candidates and the draws. A list's draws are taken out of it before any choice."""
    design, seed = progress.design, own_stream(progress.fit.recipe.seed, 1 + len(progress.log))
    spare = max(3 * last_runs, 1000) if last_runs else 0
    x = sampler_of(design, population)(size + spare, seed)
    is_fresh = is_new(design, x, progress.log.x)
    if (count := int(is_fresh.sum())) < room:
        raise ValueError(f"the distribution has only {count} points that were not run yet: lower the budget")
    if not is_law(population):
        x, spare = x[is_fresh], last_runs + min(last_runs, count - room)
    return x[spare:], x[:spare]


def _keeps_its_proof(progress: Progress, sample: Array) -> bool:
    """Tell whether the runs so far can carry the proof for this law, so that every new one may be chosen."""
    design = progress.design
    if design.pattern.flaw is not None or not design.has_runs_set_aside:
        return False
    if progress.promise.service is not None:
        return True
    drawn = design.table[np.isfinite(design.table.x).all(axis=1) & (design.table.roles != Role.ADAPTIVE)]
    return follow_law(drawn.x, sample)


def scheduled(
    progress: Progress, population: Any, budget: int, width: Any, proof: bool, target: Target, **kept: Any
) -> Progress:
    """Give a study its budget. A `width` needs new last runs: stopping on the old ones' scores would bias them."""
    design, promise, log = progress.design, progress.promise, progress.log
    spent = int(log.finished.sum() + log.outstanding.sum())
    check_count("budget", budget, max(spent, 1), MAX_BUDGET)
    if population is None:
        raise ValueError(
            "to plan its runs, a study with a budget needs the inputs' distribution, or a list of candidates"
        )
    room = budget - spent
    size = max(CANDIDATES if target.threshold is None else CANDIDATES_FOR_A_THRESHOLD, 4 * budget)
    sample = sampler_of(design, population)(CANDIDATES, own_stream(progress.fit.recipe.seed, 0))
    last_runs = 0
    if proof and (width is not None or not _keeps_its_proof(progress, sample)):
        least = calibration_runs_wanted(promise, sample, budget)
        last_runs = calibration_size(budget, promise, least)
        _check_room(promise, room, last_runs, least, progress.predictor is None)
        last_runs = min(last_runs, room)
    candidates, draws = _samples(progress, population, size, room, last_runs)
    widths = widths_in(width, design, target)
    schedule = Schedule(budget, candidates, draws, last_runs, widths, target.threshold, target.output, **kept)
    if proof and not last_runs:
        return replace(progress, schedule=schedule)
    # An earlier study's last runs now guide the choices like any other.
    roles = np.where(log.roles == Purpose.CHECK, Purpose.PROPOSED, log.roles)
    progress = replace(progress.noting(log=replace(log, roles=roles)), schedule=schedule)
    return unproven(progress, "pending" if proof else "waived")


def rescheduled(
    progress: Progress, population: Any, budget: int | None, width: Any, proof: bool, target: Target, drop_failed: bool
) -> Progress:
    """Change a study's schedule. It starts afresh only for another law, or if its proof cannot go on as it is."""
    old, log, flaw = progress.schedule, progress.log, progress.design.pattern.flaw
    assert old is not None
    budget = old.budget if budget is None else budget
    is_new_proof = (
        proof and flaw != "waived" and width is not None and (old.has_begun_to_draw(log) or not old.last_runs)
    )
    is_new_law = population is not None and not follow_law(
        old.candidates, sampler_of(progress.design, population)(CANDIDATES, 0)
    )
    if is_new_proof or is_new_law:
        kept = {"calibration": old.calibration, "drop_failed": drop_failed}
        return scheduled(progress, population, budget, width, proof and flaw != "waived", target, **kept)
    check_count("budget", budget, old.spent(log), MAX_BUDGET)
    if len(old.candidates) + len(old.draws) < budget and budget > old.budget:
        raise ValueError(f"this study chooses among {len(old.candidates) + len(old.draws):,} points: lower the budget")
    widths = old.width if width is None and budget == old.budget else widths_in(width, progress.design, target)
    schedule = replace(old, budget=budget, width=widths, drop_failed=drop_failed, **vars(target))
    if proof or flaw == "waived":
        return replace(progress, schedule=schedule).stopping()
    return unproven(replace(progress, schedule=replace(schedule, last_runs=0)), "waived")


def _check_room(promise: Promise, room: int, last_runs: int, least: int, is_first: bool) -> None:
    if promise.service is not None:
        raise ValueError("a band that is weighted for service keeps its calibration runs: leave width= out")
    if room < (needed := last_runs + Promise(promise.level).fewest_runs() + 1 if is_first else least):
        raise ValueError(
            f"{promise.name} needs a budget for {needed} more runs, of which {min(last_runs, needed)} are drawn at "
            f"random to carry its proof, and there is room for {room}: raise the budget, or lower the level"
        )


def unproven(progress: Progress, flaw: str) -> Progress:
    """Let every run calibrate."""
    if flaw == "waived" and (option := progress.promise.needs_split):
        raise ValueError(f"{option} is a statement about the proof, which cannot then be given up")
    return progress.refitted(progress.fit.design.pooled(flaw), progress.additions)
