"""Probabilities and quantiles of a band's functions that are too rare for plain Monte Carlo."""

from collections.abc import Callable

import numpy as np

from uqbands.numerics.arrays import Array

from .law import Law
from .sampler import RAREST, RareSet

Curve = Callable[[Array], Array]  # of the inputs

_POINTS = 2**13


def tail_probability(
    curve: Curve, threshold: float, law: Law, seed: int, confidence: float
) -> tuple[float, float, float]:
    """Return the probability that `curve` is above the threshold, between the ends of the sampler's interval."""
    generator = np.random.default_rng(seed)

    def height(u: Array) -> Array:
        return curve(law.physical(u)).clip(-1e100, 1e100) - threshold - 1e-300

    region = RareSet.of(height, law.dimension, generator)
    pool = region.pool(height, _POINTS, generator)
    beyond = height(pool.u) >= 0
    found, error = float(pool.weights @ beyond), pool.error(beyond, confidence)
    return max(found - error, 0.0), found, min(max(found + error, RAREST), 1.0)


def tail_quantile(curve: Curve, law: Law, tail: float, seed: int, confidence: float) -> tuple[float, float, float]:
    """Return the value that `curve` exceeds with the probability `tail`, between the ends of the sampler's interval."""
    generator = np.random.default_rng(seed)

    def height(u: Array) -> Array:
        return curve(law.physical(u)).clip(-1e100, 1e100)

    region = RareSet.of(height, law.dimension, generator, 30 * tail, np.inf)
    pool = region.pool(height, 2 * _POINTS, generator)
    values = curve(law.physical(pool.u))
    order = np.argsort(-values)
    falling, masses = values[order], np.cumsum(pool.weights[order])

    def at(mass: float) -> float:
        return float(falling[min(int(np.searchsorted(masses, mass)), len(falling) - 1)])

    error = min(pool.error(values >= at(tail), confidence), tail)
    return at(tail + error), at(tail), at(tail - error)
