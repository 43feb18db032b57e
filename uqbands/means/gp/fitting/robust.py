"""A fit without the outliers, which are chosen by evidence as in relevance pursuit (Ament et al., 2024).

Outliers mask each other, and a process explains them by noise or short lengthscales. So a pilot process is fitted
again without its largest residuals, and the runs that it then finds implausible are put to a whole search without them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.outliers import MIN_RUNS, far_runs, implausible, is_isolated, max_outliers
from uqbands.numerics.scaling import InputScaling, snapped
from uqbands.protocols import Prediction, Runs

from .search import REFINE_SITES

Search = Callable[[Runs], Average]
Refit = Callable[[Average, Runs], Average]

_CLIP, _CLIPPING_STEPS = 3.0, 3  # in standard deviations
_PENALTY = 12.0  # the log evidence that leaving a run out must gain


def _held_out(fitted: Average, runs: Runs, omitted: Mask) -> Prediction:
    """Predict each run by a fit that has not seen it."""
    moments = np.empty((2, len(runs.y)))
    moments[:, ~omitted] = fitted.leave_one_out(runs.x[~omitted])
    if omitted.any():
        moments[:, omitted] = fitted.predict_with_std(runs.x[omitted])
    return Prediction(moments[0], moments[1] if runs.errors is None else np.hypot(moments[1], runs.errors))


def _unless_a_category(marked: Mask, runs: Runs) -> Mask:
    """Clear the marks of a category if most of its runs have one: it then differs from the others, and is not wrong."""
    for indicators in runs.indicators:
        members = runs.x[:, indicators] > 0
        counts = members.sum(axis=0)
        marked = marked & ~members[:, (counts > 1) & (2 * members[marked].sum(axis=0) > counts)].any(axis=1)
    return marked


def _suspects(pilot: Average, runs: Runs, refit: Refit) -> Mask:
    """Return none if each has a neighbour that bears it out: they then lie on a feature of the function."""
    clipped = np.zeros(len(runs.y), bool)
    mean, std = _held_out(pilot, runs, clipped)
    for _ in range(_CLIPPING_STEPS):
        sizes = np.abs(runs.y - mean) / std
        largest = sizes > max(_CLIP, np.sort(sizes)[-1 - max_outliers(len(sizes))])
        if (largest == clipped).all():
            break
        pilot, clipped = refit(pilot, runs.subset(~largest)), largest
        mean, std = _held_out(pilot, runs, clipped)
    if not (suspects := _unless_a_category(implausible(clipped, runs.y, mean, std), runs)).any():
        return suspects
    return suspects & is_isolated(suspects, _relevant_inputs(pilot, runs.x), runs.y, mean, runs.groups).any()


def _relevant_inputs(fitted: Average, x: Array) -> Array:
    """Return the standardised inputs, weighed by their relevance. A fit that lacks a feature may miss its inputs."""
    scaling, relevance = InputScaling.standard(x), fitted.relevance(x.shape[1])
    return snapped(scaling(x)) * (relevance + relevance.mean())[scaling.columns]


def _without_outliers(runs: Runs, search: Search, refit: Refit) -> tuple[Average, Mask]:
    fitted, none = search(runs), np.zeros(len(runs.y), bool)
    if fitted.training is None or runs.group_count < MIN_RUNS:
        return fitted, none
    # Gross errors show under a process too simple to follow them, and slight ones only under the best.
    plain = replace(fitted, training=fitted.training._replace(candidates=[fitted.training.plain]))
    suspects = _suspects(refit(plain, runs), runs, refit)
    suspects = suspects if suspects.any() else _suspects(fitted, runs, refit)
    while suspects.any() and (cleaner := search(runs.subset(~suspects))).training is not None:
        mean, std = _held_out(cleaner, runs, suspects)
        if ((confirmed := implausible(suspects, runs.y, mean, std)) != suspects).any():
            suspects = confirmed
            continue
        # An outlier is taken to be uniform over the outputs' range.
        gain = (fitted.training.loss - cleaner.training.loss) / suspects.sum() - np.log(np.ptp(runs.y))
        if gain > _PENALTY or len(runs.y) > REFINE_SITES:  # past that, the two evidences are of different subsamples
            return cleaner, suspects
        break
    return fitted, none


def robust_search(runs: Runs, search: Search, refit: Refit) -> tuple[Average, Mask]:
    """Return the fit without the outliers, and mark them. Values that would swamp the others' digits go first."""
    outliers = _unless_a_category(far_runs(runs.y), runs)
    fitted, outliers[~outliers] = _without_outliers(runs.subset(~outliers), search, refit)
    return fitted, outliers
