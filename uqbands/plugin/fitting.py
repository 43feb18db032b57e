"""The whole fit of a planned design, for every algorithm that makes one."""

import warnings
from dataclasses import replace

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.calibrate import calibrate
from uqbands.conformal.plans import Plan
from uqbands.conformal.suspects import SuspectRunsWarning, suspect_lines
from uqbands.data.design import Design
from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.runs import Outcome
from uqbands.means.crashes import CrashModel
from uqbands.protocols import Recipe


def fitted_band(design: Design, plan: Plan, recipe: Recipe) -> Band:
    band = replace(calibrate(design, plan, recipe), crashes=_crash_model(design, plan, recipe.seed))
    for line in () if recipe.method.is_field else suspect_lines(band):
        warnings.warn(line, SuspectRunsWarning, stacklevel=3)
    return band


def _crash_model(design: Design, plan: Plan, seed: int) -> CrashModel | None:
    """It guides proposals, so it does not see the runs that a split holds out, unless there are no others."""
    crashed = design.table.having(Outcome.FAILED).x
    if not len(crashed := crashed[(np.abs(crashed) <= LARGEST_VALUE).all(axis=1)]):
        return None
    seen = np.delete(design.x, plan.calibrating, axis=0) if plan.calibration.holds_runs_out else design.x
    seen = seen if len(seen) else design.x
    features = design.encoding.for_fitting(np.vstack([crashed, seen]))
    return CrashModel.of(features, np.arange(len(features)) < len(crashed), len(seen) / len(design.x), seed)
