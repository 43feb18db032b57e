"""A whole fit: the calibrated band, and where runs crash."""

import warnings
from dataclasses import replace

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.calibrate import calibrate
from uqbands.conformal.cautions import SuspectRunsWarning, suspect_lines
from uqbands.conformal.plans import TRAINS_ONLY, Plan
from uqbands.data.design import Design
from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.run_log import Additions
from uqbands.data.runs import Outcome
from uqbands.means.crashes import CrashModel
from uqbands.protocols import Recipe


def band_with_crashes(design: Design, plan: Plan, recipe: Recipe) -> Band:
    return replace(calibrate(design, plan, recipe), crashes=_crash_model(design, plan, recipe.seed))


def fitted_band(design: Design, plan: Plan, recipe: Recipe, additions: Additions | None = None) -> Band:
    band = replace(band_with_crashes(design, plan, recipe), additions=additions)
    for line in suspect_lines(band):
        warnings.warn(line, SuspectRunsWarning, stacklevel=3)
    return band


def _crash_model(design: Design, plan: Plan, seed: int) -> CrashModel | None:
    """It guides proposals, so it does not see the runs that a split holds out, unless there are no others."""
    crashed = design.table.having(Outcome.FAILED)
    if not len(crashed := crashed[np.abs(crashed.x).max(axis=1) <= LARGEST_VALUE]):
        return None
    succeeded = design.runs[plan.folds == TRAINS_ONLY] if plan.calibration.holds_runs_out else design.runs
    seen = crashed + (succeeded if len(succeeded) else design.runs)
    features, share_seen = design.encoding.for_fitting(seen.x), (len(seen) - len(crashed)) / len(design.x)
    return CrashModel.earned(features, seen.outcomes == Outcome.FAILED, seen.groups, seed, share_seen)
