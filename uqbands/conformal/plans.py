"""Which runs train and which calibrate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uqbands.data.design import Design
from uqbands.data.options import check_count, check_probability
from uqbands.numerics.arrays import Indices
from uqbands.protocols import Recipe
from uqbands.storable import storable

from .promise import Promise

TRAINS_ONLY = -1
MOST_FOLDS = 500


@dataclass(frozen=True, eq=False)
class Split:
    """Calibrate on runs that the fit never sees. The guarantee is exact.

    Parameters
    ----------
    fraction : float, optional
        The share of the runs to set aside at random. By default a quarter (half if the mean is already fitted), at most
        2,500, and no fewer than the level needs.
    inputs, outputs : ot.Sample, array or DataFrame, optional
        Separate calibration runs, in place of a fraction.
    """

    fraction: float | None = None
    inputs: Any = None
    outputs: Any = None

    def __post_init__(self) -> None:
        if (self.inputs is None) != (self.outputs is None):
            raise ValueError("Split needs both inputs= and outputs=, or neither")
        if self.fraction is not None:
            check_probability("fraction", self.fraction)
            if self.inputs is not None:
                raise ValueError("Split takes fraction= or its own inputs= and outputs=, not both")


@dataclass(frozen=True)
class CVPlus:
    """Calibrate on every run, each by a model refitted without its fold (Barber et al., 2021).

    Parameters
    ----------
    folds : int, optional
        By default one a run up to 40 distinct runs, falling to 20 from 80 runs, and 10 past 250.
    """

    folds: int | None = None

    def __post_init__(self) -> None:
        if self.folds is not None:
            check_count("folds", self.folds, 2, MOST_FOLDS)


@storable("plan")
@dataclass(frozen=True, eq=False)
class Plan:
    """Each run's fold, or `TRAINS_ONLY`. A split has the one fold 0. `given` calibration runs came from the user."""

    folds: Indices
    given: bool = False

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def calibrating(self) -> Indices:
        return np.flatnonzero(self.folds != TRAINS_ONLY)


def usual_folds(runs: int) -> int:
    """With few folds, the one that lacks a point's nearest run sets the bound there, and the band over-covers."""
    return max(min(1600 // runs, 40), 20 if runs <= 250 else 10)


def make_plan(
    design: Design, calibration: Split | CVPlus | None, promise: Promise, recipe: Recipe, hurried: bool = False
) -> Plan:
    """Give whole groups their roles, by the seed alone. A `hurried` plan, one of many, has half the usual folds."""
    method, mean = recipe.method, recipe.means[0]
    eligible = np.random.default_rng(recipe.seed).permutation(np.unique(design.groups[~design.train_only]))
    count, outputs, to_train = len(eligible), design.y.shape[1], method.fewest_runs(mean)
    if calibration is None:
        splits = promise.needs_split or not to_train or count > method.cross_validates_up_to
        calibration = Split() if splits else CVPlus()
    if promise.needs_split and isinstance(calibration, CVPlus):
        raise ValueError(f"{promise.needs_split} is exact for a split only: use calibration=Split(), not CVPlus")
    promise.require(count, outputs)

    folds = np.full(design.group_count, TRAINS_ONLY)
    if isinstance(calibration, CVPlus):
        fold_count = calibration.folds or min(usual_folds(count) // (1 + hurried), count)
        if not 2 <= fold_count <= count:
            raise ValueError(f"CV+ with {max(fold_count, 2)} folds needs as many distinct runs, and there are {count}")
        folds[eligible] = np.arange(count) % fold_count
    elif calibration.fraction is not None:
        folds[eligible[: round(calibration.fraction * count)]] = 0
    else:
        usual = min(count // (4 if mean.learns else 2), 2500) if to_train else count
        folds[eligible[: max(usual, promise.fewest_runs(outputs))]] = 0
    return Plan(folds[design.groups])


def checked(plan: Plan, design: Design, promise: Promise, recipe: Recipe) -> Plan:
    method, mean = recipe.method, recipe.means[0]
    promise.require(len(np.unique(design.groups[plan.calibrating])), design.y.shape[1])
    held = len(np.unique(design.groups[plan.folds == 0]))  # no fold is larger
    if (left := design.group_count - held) < (needed := method.fewest_runs(mean)):
        raise ValueError(
            f"{type(method).__name__} needs at least {needed} distinct runs to train on, but {left} are left once "
            f"{held} are set aside to calibrate: add runs"
        )
    method.check_fit(len(plan.folds) - (len(plan.calibrating) if plan.fold_count == 1 else 0))
    return plan
