"""The runs that a rigorous bound may rest on: independent draws from the study's law, crashes included."""

from typing import NamedTuple

import numpy as np

from uqbands.conformal.guarantee import why_unproven
from uqbands.data.repeats import one_of_each
from uqbands.data.runs import Outcome, Role
from uqbands.numerics.arrays import Array, Indices, Mask

from .extreme import Extreme
from .laws import follow_law

_NO_SAMPLE = "the runs are not a random sample of this distribution"


class Trials(NamedTuple):
    """A bound from the runs alone must hold on each of the `readings`: one run a group and, if they differ, every row.

    Each has the values of the study's `Extreme`, with NaN for a crash. There is none unless the runs follow the law.
    """

    readings: list[Array]
    weights: Array  # of each used run: the independent draws that it stands for
    held_out: Indices  # the runs of the first reading that the model never saw
    crashed_x: Array
    remark: str  # why there is no reading, or no run held out


def trials_of(extreme: Extreme, points: Array) -> Trials:
    design = extreme.predictor.design
    table, points = design.table, design.canonical(points)
    pools = [table.roles != Role.ADAPTIVE]
    if (given := table.roles == Role.GIVEN).any():
        pools = [*pools, given] if design.is_random_sample(pools[0] & ~given) else [given]
    for pool in pools if design.pattern.flaw is None else ():
        if (trials := _trials_among(extreme, points, pool)).readings:
            return trials
    crashed = table.x[pools[0] & (table.outcomes == Outcome.FAILED)]
    return Trials([], np.zeros(len(design.x)), np.empty(0, np.intp), crashed, _NO_SAMPLE)


def _trials_among(extreme: Extreme, points: Array, pool: Mask) -> Trials:
    predictor = extreme.predictor
    design, plan, table = predictor.design, predictor.band.plan, predictor.design.table
    in_pool, crashes = pool[table.outcomes == Outcome.USED], table[pool & (table.outcomes == Outcome.FAILED)]
    # A group has crashed if any of its rows has.
    drawn = plan.representatives[in_pool[plan.representatives]]
    drawn = drawn[~np.isin(design.runs.groups[drawn], crashes.groups)]
    samples = [(drawn, crashes.x[one_of_each(crashes.groups, 0)])]
    if plan.frequencies is not None:
        samples.append((np.repeat(np.flatnonzero(in_pool), design.runs.counts[in_pool]), crashes.x))

    def predictions(x: Array) -> Array:
        """A mean meets a plateau at the runs and ripples between them. Blurred by its error, it is alike at both."""
        errors = (extreme.at_runs - extreme.means_at_runs)[plan.calibrating]
        noise = np.random.default_rng(len(x)).normal(size=(len(x), 1))
        return extreme.mean(x)[:, None] + 2 * np.mean(np.abs(errors)) * noise

    # Every row of a group counts for its share, or else for itself.
    shares = np.isin(design.groups, design.groups[drawn]) / np.bincount(design.groups)[design.groups]
    readings, weights = [], shares
    for (runs, crashed), draws in zip(samples, (shares, 1.0 * design.runs.counts * in_pool), strict=False):
        x = np.vstack([design.x[runs], crashed[np.isfinite(crashed).all(axis=1)]])
        if follow_law(x, points, predictions):
            readings.append(np.append(extreme.at_runs[runs], np.full(len(crashed), np.nan)))
            weights = draws

    remark = ""
    if not plan.calibration.holds_runs_out:
        remark = "the band sets none aside"
    elif why_unproven(predictor) is not None:
        remark = "the band has no guarantee"
    elif plan.frequencies is not None:
        remark = "some runs weigh more than others"
    held_out = drawn[:0] if remark else np.intersect1d(drawn, plan.calibrating)
    # Where a group's inputs differ, those of one crashed row do not place it.
    crashed = samples[0][1] if design.pattern.grouping == "inputs" else np.full_like(samples[0][1], np.nan)
    return Trials(readings, weights, held_out, crashed, remark or "none is held out")
