"""The probability that a field passes a limit anywhere."""

import numpy as np

from uqbands.data.options import check_probability
from uqbands.fields.derived import bounded, direction
from uqbands.fields.predictor import FieldPredictor
from uqbands.metrics.hits import binomial_upper_bound
from uqbands.numerics.arrays import Array

from .propagation import Propagation, monte_carlo_bracket
from .trials import trials_of


def exceedance(
    predictor: FieldPredictor, component: int, limit: float, fails: str, points: Array, confidence: float
) -> Propagation:
    check_probability("confidence", confidence)
    sign, curves = direction(limit, fails), predictor.curves

    def excess(fields: Array) -> Array:
        return (sign * (fields - limit)).max(axis=-1)

    def failures(numbers: Array) -> int:
        crashed = np.isnan(numbers)
        return int(crashed.sum() + np.count_nonzero(excess(curves.of_runs(numbers[~crashed])[..., component]) > 0))

    fewest, expected, most = np.count_nonzero(
        bounded(predictor.under(side="both"), points, component, excess) > 0, axis=0
    )
    trials = trials_of(predictor.scalar, None, points)
    bound = max((binomial_upper_bound(failures(own), len(own), confidence) for own in trials.readings), default=None)
    return Propagation(
        estimate=float(expected / len(points)),
        bracket=monte_carlo_bracket(fewest, most, len(points)),
        bound=bound,
        runs_only_bound=bound,
        confidence=confidence,
        runs=0,
        runs_to_tighten=0,
        crashed=len(trials.crashed_x),
        beyond_runs=not failures(predictor.design.y[:, 0]),
        _subject=f"P({curves.components[component]} {'>' if sign > 0 else '<'} {limit:g} anywhere)",
        _direction="at most",
        _remark="a field's band gives no other" if trials.readings else trials.remark,
        _is_noisy=False,
    )
