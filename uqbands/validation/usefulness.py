"""A band can keep its level and still tell the user nothing. Whatever shows such a band says that first."""

from collections.abc import Sequence

import numpy as np

from uqbands import metrics
from uqbands.conformal.cautions import suspect_rows
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import LOWER, UPPER, Promise
from uqbands.numerics.arrays import Array

_POOR_Q2 = 0.5  # the mean's error is then 70% of the output's standard deviation
_MAX_NAMED = 3


def pooled_q2(y: Array, mean: Array) -> float:
    """Return Q² from arrays of (runs, *nodes), with each node's variance taken about that node's average."""
    centre = y[0] + (y - y[0]).mean(axis=0)  # exact at a constant node
    return metrics.q2((y - centre).ravel(), (mean - centre).ravel())


def held_out_q2(predictor: Predictor) -> list[float]:
    """Return each output's, on the calibration runs. A large field is judged at a few of its nodes."""
    band, count = predictor.band, len(predictor.design.output_names) // len(predictor.band.outputs)
    pairs = [
        (block.thinned().y[..., band.plan.calibrating], mean)
        for block, (mean, _) in zip(band.blocks, band.held_out, strict=True)
    ]
    return [
        pooled_q2(*(np.atleast_2d(table)[place::count].T for table in pair)) for pair in pairs for place in range(count)
    ]


def _over_nodes(values: Array) -> Array:
    """The root mean square. In an average, quiet nodes would hide a band that is absurd at a front."""
    return np.hypot.reduce(values, axis=-1) / np.sqrt(values.shape[-1])


def why_useless(name: str, y: Array, mean: Array, widths: Array, promise: Promise) -> str | None:
    """Judge one output on held-out runs, (runs, *nodes). A one-sided band's widths run from the mean to its bound."""
    miss, q2, reasons = 1 - promise.level, pooled_q2(y, mean), []
    ends = {"both": (miss / 2, 1 - miss / 2), "lower": (miss, 0.5), "upper": (0.5, 1 - miss)}[promise.side]
    spread = float(_over_nodes(np.ptp(np.quantile(y, ends, axis=0), axis=0).ravel()))
    width = float(np.median(_over_nodes(widths.reshape(len(y), -1))))
    if q2 < _POOR_Q2:
        reasons.append(f"the metamodel predicts held-out runs poorly (Q² = {q2:.2f})")
    # Near level 0.5 a one-sided spread vanishes, and an output that is mostly one value has none.
    if width >= max(spread, 0.5 * float(_over_nodes(y.std(axis=0).ravel()))) and np.ptp(y, axis=0).any():
        reasons.append(f"at held-out runs it is as wide as the output's own spread ({width:.3g} against {spread:.3g})")
    return f"The band of {name} is of little use: {', and '.join(reasons)}." if reasons else None


def calibration_warnings(predictor: Predictor) -> list[str | None]:
    """Judge each output on the calibration runs that are not suspect, each under the model that never saw it."""
    band, promise, names, warnings = predictor.band, predictor.promise, predictor.design.output_names, []
    runs, count = band.plan.calibrating, len(names) // len(band.outputs)
    rankings = [ranking for stratum in predictor.strata for ranking in stratum.rankings]
    share = min(max(mass / (1 if service else weights.sum()) for weights, mass, service in rankings), 1)
    for place, (mean, intervals) in enumerate(band.held_out):
        y = (block := band.blocks[place].thinned()).y[..., runs]
        scores = band.outputs[place].scores[:, np.isin(band.plan.scored, runs)]
        scores = scores if block.is_scalar or promise.simultaneous else intervals.scores(y)
        t = np.quantile(scores[list(predictor.sides)].max(axis=0), share, -1, method="inverted_cdf", keepdims=True)
        lower, upper = block.limited(np.array([intervals.lower(t), intervals.upper(t)]))
        distances = {LOWER: np.maximum(mean - lower, 0), UPPER: np.maximum(upper - mean, 0)}
        widths = np.sum([np.hypot(distances[side], _between_levels(predictor, place)) for side in predictor.sides], 0)
        sound = ~np.isin(band.design.runs.rows[runs], suspect_rows(band, place))
        tables = np.array([y, mean, widths]).reshape(3, -1, count, len(runs))[..., sound].transpose(2, 0, 3, 1)
        for name, (observed, predicted, width) in zip(names[place:], tables, strict=False):
            warnings.append(why_useless(name, observed, predicted, width, promise))
    return warnings


def _between_levels(predictor: Predictor, output: int) -> float:
    """Return the typical widening between the levels of a grid. Other discrete inputs stay on their levels."""
    gaps = predictor.gaps[output]
    if gaps is None or predictor.design.pattern.flaw != "grid":
        return 0.0
    return float(min(np.sqrt(sum(variances.mean() for variances in gaps.variances)), gaps.caps[0, 0]))


def leading_lines(warnings: Sequence[str | None]) -> list[str]:
    found = [warning for warning in warnings if warning is not None]
    more = [f"So are those of {len(found) - _MAX_NAMED:,} more output(s)."] if len(found) > _MAX_NAMED else []
    return [*found[:_MAX_NAMED], *more]
