"""The two calibrations. Each decides which runs train and which calibrate, makes its bounds, and knows its proof."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, ClassVar

import numpy as np

from uqbands.data.design import Design
from uqbands.data.options import check_count, check_probability
from uqbands.data.repeats import one_of_each
from uqbands.data.runs import Role
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices
from uqbands.protocols import Model, Recipe

from .bounds import CVPlusBounds, SplitBounds
from .ranking.promise import Promise
from .ranking.ranks import cv_plus_worst_case

TRAINS_ONLY = -1
_MAX_FOLDS = 500
_MAX_SET_ASIDE = 2500  # coverage is then within 0.012 of the level, 19 times in 20


@dataclass(frozen=True, eq=False)
class Split:
    """Calibrate on runs that the fit never sees. The guarantee is exact.

    Parameters
    ----------
    fraction : float, optional
        The share of the runs to set aside at random. By default a quarter (half if the mean is already fitted), at most
        2,500, and no fewer than the level needs.
    inputs : ot.Sample, array or DataFrame of shape (m, d), optional
        The inputs of separate calibration runs, in place of a fraction.
    outputs : ot.Sample, array or DataFrame of shape (m, outputs), optional
        Their outputs or, for `FieldBandAlgorithm`, their fields.
    groups, standard_errors : array_like, optional
        Those of the separate runs, as in `BandAlgorithm`.
    """

    fraction: float | None = None
    inputs: Any = None
    outputs: Any = None
    groups: Any = None
    standard_errors: Any = None

    name: ClassVar[str] = "split"
    holds_runs_out: ClassVar[bool] = True  # the model that predicts has never seen the calibration runs
    bounds: ClassVar = SplitBounds

    def __post_init__(self) -> None:
        if (self.inputs is None) != (self.outputs is None):
            raise ValueError("Split needs both inputs= and outputs=, or neither")
        if (self.groups is not None or self.standard_errors is not None) and self.inputs is None:
            raise ValueError(
                "Split's groups= and standard_errors= are for its own inputs=: give those of X to BandAlgorithm"
            )
        if self.fraction is not None:
            check_probability("fraction", self.fraction)
            if self.inputs is not None:
                raise ValueError("Split takes fraction= or its own inputs= and outputs=, not both")

    def deal(self, count: int, needed: int, recipe: Recipe) -> Indices:
        """Return the folds of `count` shuffled groups, of which the promise wants `needed` to calibrate."""
        mean = recipe.means[0]
        if self.fraction is not None:
            held = round(self.fraction * count)
        elif recipe.method.fewest_runs(mean):
            held = max(min(count // (4 if mean.learns else 2), _MAX_SET_ASIDE), needed)
        else:
            held = count
        return np.where(np.arange(count) < held, 0, TRAINS_ONLY)

    def fits(self, fold_count: int) -> int:
        """Return how many models to fit. The k-th never sees fold k, and the last is the band's mean."""
        return 1

    def worst_case(self, level: float, fold_sizes: Indices) -> float:
        """Return the coverage that is proven, given each fold's number of groups."""
        return level

    def for_refit(self, design: Design, plan: Plan | None, groups: int, promise: Promise) -> Split:
        """Return the like of `plan` for one of a validation's refits, on this many of the design's groups."""
        if plan is None:
            return self
        share = len(np.unique(design.groups[plan.calibrating])) / len(np.unique(design.groups[~design.adaptive]))
        wanted = calibration_runs_wanted(promise, design.x, design.group_count)
        return Split(share) if share < 1 and share * groups > wanted else Split()

    def describe(self, plan: Plan) -> str:
        return f"split, {len(plan.calibrating):,} runs set aside"


@dataclass(frozen=True)
class CVPlus:
    """Calibrate on every run, each by a model refitted without its fold (Barber et al., 2021).

    Parameters
    ----------
    folds : int, optional
        By default one a run up to 40 distinct runs, falling to about 20 from 80 runs, and about 10 past 250.

    References
    ----------
    Barber, Candès, Ramdas and Tibshirani (2021), Predictive inference with the jackknife+, Annals of Statistics 49.
    """

    folds: int | None = None

    name: ClassVar[str] = "CV+"
    holds_runs_out: ClassVar[bool] = False
    bounds: ClassVar = CVPlusBounds

    def __post_init__(self) -> None:
        if self.folds is not None:
            check_count("folds", self.folds, 2, _MAX_FOLDS)

    def deal(self, count: int, needed: int, recipe: Recipe) -> Indices:
        folds = self.folds or usual_folds(count)
        if not 2 <= folds <= count:
            raise ValueError(f"CV+ with {max(folds, 2)} folds needs as many distinct runs, and there are {count}")
        return np.arange(count) % folds

    def fits(self, fold_count: int) -> int:
        return fold_count + 1

    def worst_case(self, level: float, fold_sizes: Indices) -> float:
        return cv_plus_worst_case(level, fold_sizes)

    def for_refit(self, design: Design, plan: Plan | None, groups: int, promise: Promise) -> CVPlus:
        """Keep the user's folds. Half the usual number will do for the default, since there are several refits."""
        return CVPlus(max(min(self.folds or usual_folds(groups) // 2, groups), 2))

    def describe(self, plan: Plan) -> str:
        among = "" if len(plan.calibrating) == len(plan.folds) else f" of {len(plan.calibrating):,} random runs"
        return f"CV+, {plan.fold_count} folds{among}"


Calibration = Split | CVPlus


def usual_folds(runs: int) -> int:
    """With few folds, the one that lacks a point's nearest run sets the bound there, and the band over-covers.

    From 40 to 80 runs, folds × runs stays at 1,600, and so does the cost. A nearby number is taken if its folds are
    so much more equal that more is proven.
    """
    aim = min(max(min(1600 // runs, 40), 20 if runs <= 250 else 10), runs)
    nearby = sorted(range(ceil(0.75 * aim), min(int(1.25 * aim), runs) + 1), key=lambda folds: abs(folds - aim))
    proven = np.array([cv_plus_worst_case(0.9, np.bincount(np.arange(runs) % folds)) for folds in nearby])
    return nearby[int(np.argmax(proven >= proven.max() - 0.025))]


def usual_calibration(groups: int, promise: Promise, recipe: Recipe) -> Calibration:
    learns = recipe.method.fewest_runs(recipe.means[0]) > 0
    return CVPlus() if learns and not promise.needs_split and groups <= recipe.method.cross_validates_up_to else Split()


@dataclass(frozen=True, eq=False)
class Plan:
    """The arrays follow the design's used runs."""

    calibration: Calibration
    folds: Indices  # `TRAINS_ONLY`, or from 0; a split has one fold
    representatives: Indices  # the place of one run of each group, drawn at random
    frequencies: Array | None = None  # see `_frequencies`

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def calibrating(self) -> Indices:
        return np.flatnonzero(self.folds != TRAINS_ONLY)

    @cached_property
    def scored(self) -> Indices:
        """The runs that have a score: those that calibrate, and a split's training runs that repeat often."""
        if self.frequencies is None:
            return self.calibrating
        return np.flatnonzero((self.folds != TRAINS_ONLY) | (self.frequencies > 0))

    @cached_property
    def scoring_folds(self) -> Indices:
        """Which model gives each of those scores."""
        return np.maximum(self.folds[self.scored], 0)

    def fold_models(self, models: Sequence[Model]) -> Sequence[Model]:
        return models[: self.fold_count]


def make_plan(design: Design, calibration: Calibration | None, promise: Promise, recipe: Recipe) -> Plan:
    """Give whole groups their folds, by the seed alone, and check that each fit and the promise have enough runs."""
    folds = np.full(design.group_count, TRAINS_ONLY)
    if design.has_runs_set_aside and not isinstance(calibration, CVPlus):
        calibration = Split()
        folds[design.groups[design.set_aside]] = 0
    else:
        runs = np.flatnonzero(design.set_aside if design.has_runs_set_aside else ~design.adaptive)
        eligible = np.random.default_rng(recipe.seed).permutation(np.unique(design.groups[runs]))
        calibration = calibration or usual_calibration(len(eligible), promise, recipe)
        if promise.needs_split and not calibration.holds_runs_out:
            raise ValueError(
                f"{promise.needs_split} is exact for a split only: use {option('calibration=Split()')}, not CVPlus"
            )
        promise.require(len(eligible), design.why_fewer())
        promise.require_in_each(design, runs)
        wanted = calibration_runs_wanted(promise, design.x, design.group_count)
        folds[eligible] = calibration.deal(len(eligible), wanted, recipe)
    promise.require(int(np.count_nonzero(folds != TRAINS_ONLY)), design.why_fewer())

    held = np.count_nonzero(folds == 0)  # no fold is larger
    if (left := len(folds) - held) < (needed := recipe.method.fewest_runs(recipe.means[0])):
        raise ValueError(
            f"{type(recipe.method).__name__} needs at least {needed} distinct runs to train on, but {left} are left "
            f"once {held} are set aside to calibrate: add runs{design.why_fewer()}"
        )
    folds = folds[design.groups]
    promise.require_in_each(design, np.flatnonzero(folds != TRAINS_ONLY))
    recipe.method.check_fit(int(np.count_nonzero(folds != calibration.fits(folds.max() + 1) - 1)))
    return Plan(calibration, folds, _representatives(design.groups, folds, recipe.seed), _frequencies(design, folds))


def calibration_runs_wanted(promise: Promise, x: Array, groups: int) -> int:
    """Return how many of these `groups` the promise needs: with `by`, enough for the rarest category in `x`."""
    needed = promise.fewest_runs()
    if promise.by is None:
        return needed
    rarest = np.unique(x[:, promise.by], return_counts=True)[1].min() / len(x)
    return max(min(int((needed + 2 * needed**0.5) / rarest), 3 * groups // 4), needed)


def _representatives(groups: Indices, folds: Indices, seed: int) -> Indices:
    parts = np.flatnonzero(folds != TRAINS_ONLY), np.flatnonzero(folds == TRAINS_ONLY)
    return np.sort(np.concatenate([rows[one_of_each(groups[rows], seed)] for rows in parts]))


def _frequencies(design: Design, folds: Indices) -> Array | None:
    """Weigh each run as if the rows were drawn independently, with 1 for a usual group; None if they are about alike.

    An input that repeats by chance is likely to come again, whichever side of a split it fell on. So such training runs
    are scored too, by the model that will predict there, and they and their like weigh their share of all the runs.
    """
    groups, calibrates = design.groups, folds != TRAINS_ONLY
    drawn = design.set_aside if (design.runs.roles == Role.GIVEN).any() else ~design.adaptive
    sizes = np.bincount(groups, design.runs.counts)
    pool = sizes[np.unique(groups[drawn])]
    usual = np.median(pool)
    # A few pairs, as real tables have, are no likelier to be missed than other runs, and leave the band as it is.
    if np.abs(pool - usual).sum() < 0.1 * pool.sum() and (pool - usual)[pool > 2 * usual].sum() < 0.02 * pool.sum():
        return None
    weights = design.runs.counts / usual
    frequent = drawn & (sizes[groups] > usual) & (design.pattern.grouping == "inputs")
    share = len(np.unique(groups[calibrates])) / len(np.unique(groups[drawn]))
    return np.where(frequent, share * weights, np.where(calibrates, weights, 0.0))
