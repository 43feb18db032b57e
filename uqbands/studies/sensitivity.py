"""Sobol' indices of a band's mean, with intervals that allow for the mean's own error.

The output is the mean plus an error of relative variance ε². That error moves the root of any part of the variance by
about ε/√n, as it would a regression coefficient, and may besides belong wholly to that part.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from uqbands.conformal.plans import TRAINS_ONLY
from uqbands.conformal.predictor import Predictor
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.derivatives import pick_freeze

Function = Callable[[Array], Array]

_REPLICATES = 8
_ERROR_FACTOR = 1.5  # on ε/√n: a process shrinks toward its mean, so its errors are less even than a regression's
_SAMPLING_SHARE = 0.2  # of the risk: points are cheap and runs are not
_WIDTH_POINTS = 1000
_TAIL_STRETCH = 0.1  # for one input: a normal score of 3 is drawn at 5.7
_BINS, _MAX_REDRAWS = 24, 20
_CRASH_CHANCES = 0.5, 0.1, 0.9  # the edge of a crash region, then the ends of its uncertainty


class Estimates(NamedTuple):
    """Each array is (2, inputs): the first-order indices, then the total ones."""

    values: Array
    lower: Array
    upper: Array
    unexplained: float  # an upper confidence limit of ε²
    extrapolated: float  # the part of it that lies beyond the runs' domain
    among_successes: Array | None  # the values where runs do not crash, if they do so in a region


class _Replicate(NamedTuple):
    """Two independent samples of the inputs, and the importance weight of each pair of points. These add up to 1."""

    a: Array
    b: Array
    weights: Array

    def partial_variances(self, mean: Function) -> tuple[Array, float]:
        """Return the first-order and total parts of the variance, and its whole.

        SciPy's estimators take no weights. They are quadratic in the centred values, so each of those is multiplied by
        the root of its weight.
        """
        from scipy import stats

        values = np.vstack([mean(self.b), pick_freeze(mean, self.a, self.b)])
        values = (values - np.mean(values[:2] @ self.weights)) * np.sqrt(self.weights * len(self.a))
        # SciPy raises on a single input, so A itself goes first among the mixed samples, as an input with no effect.
        samples = {"f_B": values[:1], "f_A": values[1:2], "f_AB": values[1:, None]}
        found = stats.sobol_indices(func=samples, n=len(self.a))
        indices = np.array([found.first_order[1:], found.total_order[1:]])
        return indices * values[:2].var(), float(np.mean(values[:2] ** 2))

    def partial_variances_among(self, mean: Function, succeeds: Callable[[Array], Mask]) -> tuple[Array, float]:
        """Likewise where runs succeed. The inputs are dependent there, so pick-freeze estimators do not apply.

        A first-order part is the variance of the means in bins of one input. For a total part, that input is drawn
        again until the run succeeds.
        """
        if np.count_nonzero(kept := succeeds(self.a)) < _BINS:
            return self.partial_variances(mean)
        a, shares, parts = self.a[kept], self.weights[kept] / self.weights[kept].sum(), np.empty((2, self.a.shape[1]))
        centred = (values := mean(a)) - values @ shares
        for place, column in enumerate(a.T):
            bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
            parts[0, place] = np.sum(np.bincount(bins, shares * centred) ** 2 / (np.bincount(bins, shares) + 1e-300))
            moved, left, generator = a.copy(), np.arange(len(a)), np.random.default_rng(0)
            for _ in range(_MAX_REDRAWS):
                tried = a[left]
                tried[:, place] = generator.choice(self.b[:, place], len(left), p=self.weights)
                found = succeeds(tried)
                moved[left[found]] = tried[found]
                if not len(left := left[~found]):
                    break
            parts[1, place] = (mean(moved) - values) ** 2 @ shares / 2
        return parts, float(centred**2 @ shares)

    def extrapolated(self, mean: Function, domain: tuple[Array, Array]) -> float:
        """Return the mean square of what the mean adds beyond the runs' domain."""
        within = self.a.clip(*domain)
        if not (outside := (within != self.a).any(axis=1)).any():
            return 0.0
        return float((mean(self.a[outside]) - mean(within[outside])) ** 2 @ self.weights[outside])


def _toward_the_tails(uniform: Array, is_unbounded: Mask) -> tuple[Array, Array]:
    """Move the unbounded inputs outward, and return each point's weight. A long tail holds much of the variance."""
    scores, stretch = ndtri(uniform), is_unbounded * _TAIL_STRETCH / max(int(is_unbounded.sum()), 1) ** 0.75
    moved = scores * (1 + stretch * scores**2)
    weights = np.prod((1 + 3 * stretch * scores**2) * np.exp((scores**2 - moved**2) / 2), axis=1)
    return np.where(is_unbounded, ndtr(moved), uniform).clip(1e-12, 1 - 1e-12), weights


def _squared_error(predictor: Predictor, output: int, points: Array, z: float) -> float:
    """Return an upper confidence limit of the mean squared error, scaled up if the law goes where the band is wider."""
    band, design = predictor.band, predictor.design
    runs, errors = band.plan.calibrating, design.y[:, output] - predictor.means_at_runs(output)
    squares = np.bincount(design.groups, errors**2) / np.bincount(design.groups)
    # An outlier that only trains is an error too, and no held-out run need show one like it.
    discounted = band.outputs[output].outliers.runs
    ignored = np.sum(errors[discounted[band.plan.folds[discounted] == TRAINS_ONLY]] ** 2) / len(errors)
    squares = squares[np.unique(design.groups[runs])]
    intervals = predictor.intervals(points, output), band.held_out[output][1]
    under_law, at_runs = (np.median(found.below + found.above + found.high - found.low) for found in intervals)
    held_out = squares.mean() + z * squares.std() / np.sqrt(len(squares))
    return float(held_out * max(under_law / at_runs, 1.0) ** 2 + (1 + z) * ignored)


def _indices(replicates: list[tuple[Array, float]], confidence: float) -> tuple[Array, Array, float]:
    """Return the mean's indices, the half-widths of their sampling error, and its variance."""
    parts, wholes = map(np.array, zip(*replicates, strict=True))
    variance = float(wholes.mean()) + 1e-300
    values = parts.mean(axis=0) / variance
    errors = (parts - values * wholes[:, None, None]).std(axis=0, ddof=1) / variance / np.sqrt(_REPLICATES)
    return values, stdtrit(_REPLICATES - 1, 1 - _SAMPLING_SHARE * (1 - confidence) / 2) * errors, variance


def _lower_limit(index: Array, unexplained: float, shift: float) -> Array:
    """Return the lowest index of the output that is compatible with this index of the mean."""
    part = np.maximum(np.sqrt(index.clip(0, 1)) - shift, 0) ** 2
    return part / (part + (np.sqrt(1 - index.clip(0, 1)) + shift) ** 2 + unexplained + 1e-300)


def sobol_indices(
    predictor: Predictor, output: int, quantiles: Function, is_unbounded: Mask, size: int, confidence: float, seed: int
) -> Estimates:
    """`quantiles` turns uniform points into inputs. With a crash region, the intervals hold with and without it."""
    from scipy.stats import qmc

    def mean(x: Array) -> Array:
        return predictor.mean(x, [output])[:, 0]

    def succeeds(max_chance: float, x: Array) -> Mask:
        return predictor.crash_chance(x) <= max_chance

    inputs, generator, replicates = len(predictor.design.inputs), np.random.default_rng(seed), []
    for _ in range(_REPLICATES):
        uniform = qmc.Sobol(2 * inputs, seed=generator).random_base2(int(np.ceil(np.log2(size / _REPLICATES))))
        moved, weights = _toward_the_tails(uniform := uniform.clip(1e-12, 1 - 1e-12), np.tile(is_unbounded, 2))
        a, b = map(quantiles, np.split(moved, 2, axis=1))
        replicates.append(_Replicate(a, b, weights / weights.sum()))
    cases = [_indices([replicate.partial_variances(mean) for replicate in replicates], confidence)]
    if not (variance := cases[0][2]) > (1e-14 * np.abs(mean(a)).max()) ** 2 + 1e-300:
        raise ValueError("the metamodel is constant under this distribution, so it has no Sobol' indices")
    has_region = predictor.band.crashes is not None and predictor.band.crashes.has_region
    for chance in _CRASH_CHANCES if has_region else ():
        parts = [replicate.partial_variances_among(mean, partial(succeeds, chance)) for replicate in replicates]
        cases.append(_indices(parts, confidence))

    z = float(ndtri((1 + confidence) / 2))
    beyond = float(np.mean([replicate.extrapolated(mean, predictor.design.domain) for replicate in replicates]))
    error = _squared_error(predictor, output, quantiles(uniform[:_WIDTH_POINTS, :inputs]), z)
    lower, upper = np.ones((2, inputs)), np.zeros((2, inputs))
    for values, sampling, whole in cases:
        # An error beyond the runs is no average over them, so it does not shrink with their number.
        shift = _ERROR_FACTOR * z * np.sqrt(error / whole / predictor.design.group_count) + np.sqrt(beyond / whole) / 2
        lower = np.minimum(lower, _lower_limit(values - sampling, (error + beyond) / whole, shift))
        upper = np.maximum(upper, 1 - _lower_limit(1 - values - sampling, (error + beyond) / whole, shift))
    successes = cases[1][0].clip(0, 1) if has_region else None
    return Estimates(cases[0][0].clip(0, 1), lower, upper, (error + beyond) / variance, beyond / variance, successes)
