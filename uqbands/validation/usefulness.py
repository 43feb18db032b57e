"""A band can keep its level and still tell the user nothing. Whatever shows such a band says that first."""

from collections.abc import Sequence

import numpy as np

from uqbands import metrics
from uqbands.conformal.band import ALWAYS_HELD
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.promise import LOWER, UPPER, Promise
from uqbands.conformal.suspects import suspect_rows
from uqbands.numerics.arrays import Array

POOR_Q2 = 0.5  # the mean's error is then 70% of the output's own deviation
_MOST_NAMED = 3


def why_useless(name: str, y: Array, mean: Array, widths: Array, promise: Promise) -> str | None:
    """Judge one output on held-out runs. A one-sided band's widths run from the mean to its bound."""
    miss = 1 - promise.level
    ends = {"both": (miss / 2, 1 - miss / 2), "lower": (miss, 0.5), "upper": (0.5, 1 - miss)}[promise.side]
    spread, width, q2 = float(np.ptp(np.quantile(y, ends))), float(np.median(widths)), metrics.q2(y, mean)
    reasons = []
    if q2 < POOR_Q2:
        reasons.append(f"the metamodel predicts held-out runs poorly (Q² = {q2:.2f})")
    # Near level 0.5 a one-sided spread vanishes, and an output that is mostly one value has none.
    if width >= max(spread, 0.5 * y.std()) and np.ptp(y):
        reasons.append(f"it is as wide as the output's own spread ({width:.3g} against {spread:.3g})")
    return f"The band of {name} is of little use: {', and '.join(reasons)}." if reasons else None


def calibration_warnings(predictor: Predictor) -> list[str | None]:
    """Judge each output on the sound calibration runs, each under the model that never saw it."""
    band, promise, warnings = predictor.band, predictor.promise, []
    rankings = [own for stratum in predictor.strata for own in stratum.rankings]
    share = min(max(own.mass / (1 if own.service else own.weights.sum()) for own in rankings), 1)
    for place, name in enumerate(band.design.output_names):
        y, (mean, intervals) = band.design.y[band.plan.calibrating, place], band.held_out[place]
        scores = np.where(y == band.design.limits[::-1, [place]], ALWAYS_HELD, intervals.scores(y))
        t = np.quantile(scores[list(predictor.sides)].max(axis=0), share, method="inverted_cdf")
        lower, upper = predictor.limited(np.array([intervals.lower(t), intervals.upper(t)]), place)
        reaches = {LOWER: np.maximum(mean - lower, 0), UPPER: np.maximum(upper - mean, 0)}
        between = _between_levels(predictor, place)
        widths = np.sum([np.hypot(reaches[side], between) for side in predictor.sides], axis=0)
        sound = ~np.isin(band.design.runs.rows[band.plan.calibrating], suspect_rows(band, place))
        warnings.append(why_useless(name, y[sound], mean[sound], widths[sound], promise))
    return warnings


def _between_levels(predictor: Predictor, output: int) -> float:
    """Return the typical widening between the levels of a grid. Other discrete inputs stay on their levels."""
    gaps = predictor.gaps[output]
    if gaps is None or predictor.design.pattern.flaw != "grid":
        return 0.0
    return float(min(np.sqrt(sum(variances.mean() for variances in gaps.variances)), gaps.limits[0, 0]))


def leading_lines(warnings: Sequence[str | None]) -> list[str]:
    found = [warning for warning in warnings if warning is not None]
    more = [f"So are those of {len(found) - _MOST_NAMED:,} more output(s)."] if len(found) > _MOST_NAMED else []
    return [*found[:_MOST_NAMED], *more]
