"""Which calibration score a guarantee needs, in exact arithmetic."""

from fractions import Fraction
from math import ceil, log

import numpy as np
from scipy.special import bdtr

from uqbands.numerics.arrays import Array, Indices, Mask


def exact(probability: float) -> Fraction:
    """Read 0.9 as 9/10, not as the float just above it."""
    return Fraction(str(probability))


def conformal_mass(level: Fraction, count: int, confidence: Fraction | None = None) -> Fraction:
    """Return how many of `count` scores must lie at or under the threshold; more than `count` if none will do.

    Its ceiling is the rank. Given the scores, the coverage of rank k follows the law Beta(k, count + 1 − k).
    """
    if confidence is None:
        return level * (count + 1)
    return Fraction(1 + int(np.searchsorted(bdtr(np.arange(count), count, float(level)), float(confidence) - 1e-14)))


def fewest_scores(level: Fraction, confidence: Fraction | None = None) -> int:
    """Return the smallest count whose largest score gives the guarantee."""
    if confidence is None:
        return ceil(level / (1 - level))
    return max(ceil(log(1 - confidence) / log(level) - 1e-12), 1)


def first_reaching(cumulative: Array, mass: Array | float) -> Indices:
    """Return where running sums of weights, along their last axis, first reach `mass`; past the end if never."""
    mass = mass * (1 - 1e-13)  # thirds and sevenths do not add up exactly
    if cumulative.ndim == 1:
        return np.searchsorted(cumulative, mass)
    return np.count_nonzero(cumulative < mass, axis=-1)


def simultaneous_rank(scores: Array, level: Fraction, one_model: bool = True) -> int:
    """Return a rank at which every output, one a row of `scores`, is covered at once.

    A run's score is its largest rank over the outputs. A new run can push a rank up by one, hence the 1 added; and the
    set that this score accepts also lies within Bonferroni's. Tied scores of `one_model` give one bound, so they share
    their lowest rank. Those of several folds' models do not, and share their highest.
    """
    outputs, count = scores.shape
    marginal_rank = ceil(conformal_mass(level, count))
    if one_model:
        ranks = np.array([np.searchsorted(np.sort(row), row, "left") + 1 for row in scores])
    else:
        ranks = np.array([np.searchsorted(np.sort(row), row, "right") for row in scores])
    shared = max(int(np.sort(ranks.max(axis=0))[marginal_rank - 1]) + 1, marginal_rank)
    return min(shared, ceil(conformal_mass(1 - (1 - level) / outputs, count)))


def joint_scores(scores: Array, counted: Mask) -> Array:
    """Return each run's largest score over the outputs, which are the rows, in each output's own unit.

    An output's unit is an order statistic of the `counted` scores and the new run's, so all runs are treated alike.
    Without the new run it is known to lie between two neighbours: we divide by the lower and multiply by the higher.
    """
    sizes = np.maximum(scores, 0)
    rising = np.sort(sizes[:, counted], axis=1) + 1e-150
    rank = int(0.7 * rising.shape[1])
    lower, higher = rising[:, [max(rank - 1, 0)]], rising[:, [rank]]
    return np.minimum((sizes / lower).max(axis=0), 1e100) * higher


def weighted_quantiles(atoms: Array, weights: Array, levels: Array, tails: Array) -> Array:
    """Return (levels, points) from (points, atoms): the atom with a weight of `tail` on the median's side of it."""
    rows, last = np.arange(len(atoms)), len(weights) - 1
    ordered = weights[np.argsort(atoms, axis=1)] if np.ptp(weights) else weights
    atoms, rising, falling = np.sort(atoms, axis=1), np.cumsum(ordered, -1), np.cumsum(ordered[..., ::-1], -1)
    places = [
        first_reaching(rising, tail) if level >= 0.5 else last - first_reaching(falling, tail)
        for level, tail in zip(levels, tails, strict=True)
    ]
    return np.array([atoms[rows, np.clip(place, 0, last)] for place in places])


def cv_plus_worst_case(level: float, fold_sizes: Indices) -> float:
    """Return the coverage that is proven of CV+, on one side or both, given each fold's number of groups.

    For equal folds this is Theorem 4 of Barber, Candès, Ramdas and Tibshirani (2021). Its part (a) averages the folds'
    p-values, which needs no equal sizes. Its part (b) needs folds that can swap places with one of new runs, so it is
    applied to the folds of each size alone, with all the misses allowed among them. The manual has the argument.
    """
    runs, folds, miss = int(fold_sizes.sum()), len(fold_sizes), 1 - level
    failures = [2 * miss + 2 * (folds - 1) / (runs + folds)]
    for size, alike in zip(*np.unique(fold_sizes, return_counts=True), strict=True):
        failures.append(2 * miss * (runs + 1) / (size * alike + 1) + (1 - 1 / size) / (alike + 1))
    return max(1 - float(min(failures)), 0.0)
