"""Tail probabilities and quantiles of a function of the inputs, where they are too rare for plain Monte Carlo."""

import numpy as np

from .law import Law
from .sampler import MIN_PROBABILITY, Performance, RareEvent, upper_quantile

_POINTS = 2**13


def _in_standard_space(function: Performance, law: Law, threshold: float = 0.0) -> Performance:
    return lambda u: function(law.physical(u)).clip(-1e100, 1e100) - threshold - 1e-300  # equality is no failure


def tail_probability(
    function: Performance, threshold: float, law: Law, seed: int, confidence: float
) -> tuple[float, float, float]:
    """Return the probability that `function` exceeds the threshold, between the ends of its confidence interval."""
    generator, performance = np.random.default_rng(seed), _in_standard_space(function, law, threshold)
    sample = RareEvent.of(performance, law.dimension, generator).sample(performance, _POINTS, generator)
    exceeds = performance(sample.u) >= 0
    estimate, error = sample.probability(exceeds), sample.error(exceeds, confidence)
    return max(estimate - error, 0.0), estimate, min(max(estimate + error, MIN_PROBABILITY), 1.0)


def tail_quantile(function: Performance, law: Law, tail: float, seed: int, confidence: float) -> tuple[float, ...]:
    """Return the value that `function` exceeds with probability `tail`, between the ends of its confidence interval."""
    generator, performance = np.random.default_rng(seed), _in_standard_space(function, law)
    event = RareEvent.of(performance, law.dimension, generator, 30 * tail, np.inf)
    sample = event.sample(performance, 2 * _POINTS, generator)
    values = function(law.physical(sample.u))
    error = min(sample.error(values >= upper_quantile(values, sample.weights, tail), confidence), tail)
    return tuple(upper_quantile(values, sample.weights, mass) for mass in (tail + error, tail, tail - error))
