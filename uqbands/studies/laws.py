"""Goodness-of-fit tests of runs against a distribution, which is known here through a large sample of it."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from scipy.special import bdtrc, kolmogorov, ndtr, ndtri

from uqbands.numerics.arrays import Array

_FALSE_ALARM_RATE = 1e-4
_REFERENCE_POINTS = 20_000
_MAX_RUNS = 2000  # the reference must stay far the larger sample


class Agreement(IntEnum):
    NONE = 0
    MARGINALS = 1  # and the correlations, as a space-filling design may have
    FULL = 2


def follow_law(runs: Array, points: Array, summary: Callable[[Array], Array] | None = None) -> bool:
    return agreement(runs, points, summary) == Agreement.FULL


def agreement(
    runs: Array, points: Array, summary: Callable[[Array], Array] | None = None, rate: float = _FALSE_ALARM_RATE
) -> Agreement:
    """Test the marginals, the dependence, and whether the runs cluster anywhere.

    `summary` gives further columns to test, such as a metamodel's predictions, along which chosen runs would gather.
    Each test has this `rate` of false alarms.
    """
    if len(runs) < 2:
        return Agreement.FULL
    generator = np.random.default_rng(0)
    runs, points = runs[generator.permutation(len(runs))[:_MAX_RUNS]], points[:_REFERENCE_POINTS]
    marginals, reference = _uniform(runs, points, generator), _uniform(points, points, generator)
    scores, reference_scores = ndtri(marginals), ndtri(reference)
    if _correlations_differ(scores, reference_scores, rate):
        return Agreement.NONE

    # The Mahalanobis distance from the centre shows runs where the law has none.
    inverse = np.linalg.pinv(np.atleast_2d(np.cov(reference_scores.T)), 1e-6)
    radii = [np.einsum("ij,ij->i", z @ inverse, z)[:, None] for z in (scores, reference_scores)]
    columns = [marginals, _uniform(radii[0], radii[1], generator)]
    if summary is not None:
        columns.append(_uniform(summary(runs), summary(points), generator))
    uniform, inputs = np.sort(np.hstack(columns), axis=0), runs.shape[1]
    if not (_marginals_differ(uniform, len(points), rate) or _are_clustered(uniform[:, inputs:], rate)):
        return Agreement.FULL
    return Agreement.NONE if _marginals_differ(uniform[:, :inputs], len(points), rate) else Agreement.MARGINALS


def _uniform(values: Array, reference: Array, generator: np.random.Generator) -> Array:
    """Return each value's place in its column of `reference`, from 0 to 1. Ties are broken at random."""
    places = np.empty(values.shape)
    for column, rising in enumerate(np.sort(reference, axis=0).T):
        low, high = (np.searchsorted(rising, values[:, column], side) for side in ("left", "right"))
        places[:, column] = low + generator.uniform(size=len(values)) * (high - low + 1)
    return places / (len(reference) + 1)


def _marginals_differ(uniform: Array, reference_size: int, rate: float) -> bool:
    """Kolmogorov and Smirnov's test on each sorted column, with Bonferroni's correction."""
    count = len(uniform)
    distances = np.abs(uniform - (np.arange(count)[:, None] + 0.5) / count).max(axis=0) + 0.5 / count
    p_value = kolmogorov(distances.max() / np.sqrt(1 / count + 1 / reference_size))
    return bool(p_value * uniform.shape[1] < rate)


def _correlations_differ(scores: Array, reference: Array, rate: float) -> bool:
    """Fisher's test of each pair's correlation, with the variance that the law's own tails give it."""
    count, inputs = scores.shape
    if inputs < 2 or count < 8:
        return False
    pairs, squares = np.triu_indices(inputs, 1), (reference / reference.std(axis=0)) ** 2
    found, expected = (np.atleast_2d(np.corrcoef(z.T))[pairs].clip(-0.999, 0.999) for z in (scores, reference))
    kurtosis = np.maximum((squares.T @ squares / len(squares))[pairs] / (1 + 2 * expected**2), 1)
    stds = np.sqrt(kurtosis * (1 / (count - 3) + 1 / len(reference)))
    distance = np.max(np.abs(np.arctanh(found) - np.arctanh(expected)) / stds)
    return bool(2 * ndtr(-distance) * len(found) < rate)


def _are_clustered(uniform: Array, rate: float) -> bool:
    """A scan test: tell whether some narrow window of a sorted column holds far too many of the runs."""
    count, columns = uniform.shape
    sizes = [size for size in (count // 16, count // 8, count // 4) if size >= 4]
    p_values = [bdtrc(size - 1, count, (uniform[size:] - uniform[:-size]).min() + 1e-3) for size in sizes]
    return bool(min(p_values, default=1.0) * count * columns * len(sizes) < rate) if sizes else False
