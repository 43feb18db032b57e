"""The probability that a field passes a limit anywhere."""

import numpy as np

from uqbands.data.options import check_probability
from uqbands.data.runs import Outcome
from uqbands.fields.derived import bounded, direction
from uqbands.fields.predictor import FieldPredictor
from uqbands.metrics.hits import binomial_upper_bound
from uqbands.numerics.arrays import Array

from .counting import Crashing, Estimate, RunCounts
from .propagation import Propagation, monte_carlo_bracket, on_the_runs
from .trials import trials_of


def exceedance(
    predictor: FieldPredictor, component: int, limit: float, fails: str, points: Array, confidence: float
) -> Propagation:
    check_probability("confidence", confidence)
    sign, curves = direction(limit, fails), predictor.curves

    def excess(fields: Array) -> Array:
        return (sign * (fields - limit)).max(axis=-1)

    def peaks(numbers: Array) -> Array:
        """NaN stands for a crash."""
        values = np.full(len(numbers), np.nan)
        values[~np.isnan(numbers)] = excess(curves.of_runs(numbers[~np.isnan(numbers)])[..., component])
        return values

    trials = trials_of(predictor.scalar, None, points)
    crashing, readings = Crashing.of(predictor.scalar, trials, points, confidence), list(map(peaks, trials.readings))
    x, pair = (
        crashing.points,
        np.array([peaks(predictor.design.y[:, 0]), excess(predictor.means_at_runs()[..., component])]),
    )
    fewest, expected, most = np.count_nonzero(bounded(predictor.under(side="both"), x, component, excess) > 0, axis=0)
    counts = RunCounts.of(predictor.scalar, 0, trials, x, pair, confidence)
    found = counts.probability(0.0, Estimate(float(expected / len(x)), monte_carlo_bracket(fewest, most, len(x))))
    whole, among_successes = crashing.probabilities(found, readings, 0.0, confidence)
    bound = max(
        (binomial_upper_bound(int(np.sum(~(own <= 0))), len(own), confidence) for own in readings), default=None
    )
    return Propagation(
        estimate=whole.estimate,
        bracket=whole.bracket,
        among_successes=among_successes,
        bound=bound,
        runs_only_bound=bound,
        confidence=confidence,
        runs=0,
        runs_to_tighten=0,
        crashed=len(predictor.design.rows_of(Outcome.FAILED)),
        failed_runs=counts.failures(0.0)[0],
        beyond_runs=not counts.failures(0.0)[0],
        _on_the_runs=on_the_runs(counts, 0.0, "failed"),
        _subject=f"P({curves.components[component]} {'>' if sign > 0 else '<'} {limit:.12g} anywhere)",
        _direction="at most",
        _remark="a field's band gives no other" if trials.readings else trials.remark,
        _is_noisy=False,
    )
