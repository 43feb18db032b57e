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

Curve = Callable[[Array], Array]

_REPLICATES = 8
_SLACK = 1.5  # on ε/√n: a process shrinks toward its mean, so its errors are less even than a regression's
_SAMPLING_SHARE = 0.2  # of the risk: points are cheap and runs are not
_WIDTH_POINTS = 1000
_STRETCH = 0.1  # for one input: a normal score of 3 is drawn at 5.7
_BINS, _MOST_DRAWS = 24, 20
_CRASH_CHANCES = 0.5, 0.1, 0.9  # the edge of a crash region, then the ends of its doubt


class Estimates(NamedTuple):
    """Each array is (2, inputs): the first-order indices, then the total ones."""

    values: Array
    lower: Array
    upper: Array
    unexplained: float  # ε², at its upper limit
    beyond: float  # the part of it that lies beyond the runs' domain
    among_successes: Array | None  # the values where runs do not crash, if they do so in a region


class _Draw(NamedTuple):
    """Two independent samples of the inputs, and the weight of each pair of points."""

    a: Array
    b: Array
    weights: Array

    def parts(self, mean: Curve) -> tuple[Array, float]:
        """Return the parts of the variance, as in Saltelli et al. (2010) and Jansen (1999), and its whole."""
        a, b, shares = self.a, self.b, self.weights / self.weights.sum()
        both = np.array([mean(a), mean(b)])
        changes = (
            np.array([mean(np.where(np.arange(a.shape[1]) == place, b, a)) for place in range(a.shape[1])]) - both[0]
        )
        both -= np.mean(both @ shares)
        return np.array([changes * both[1], changes**2 / 2]) @ shares, float(np.mean(both**2 @ shares))

    def parts_among(self, mean: Curve, succeeds: Callable[[Array], Mask]) -> tuple[Array, float]:
        """Likewise where runs succeed. The inputs are dependent there, so those estimators do not apply.

        A first-order part is the variance of the means in bins of one input. For a total part, that input is drawn
        again until the run succeeds.
        """
        if np.count_nonzero(kept := succeeds(self.a)) < _BINS:
            return self.parts(mean)
        a, shares, parts = self.a[kept], self.weights[kept] / self.weights[kept].sum(), np.empty((2, self.a.shape[1]))
        centred = (values := mean(a)) - values @ shares
        for place, column in enumerate(a.T):
            bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
            parts[0, place] = np.sum(np.bincount(bins, shares * centred) ** 2 / (np.bincount(bins, shares) + 1e-300))
            moved, left, generator = a.copy(), np.arange(len(a)), np.random.default_rng(0)
            for _ in range(_MOST_DRAWS):
                tried = a[left]
                tried[:, place] = generator.choice(self.b[:, place], len(left), p=self.weights / self.weights.sum())
                found = succeeds(tried)
                moved[left[found]] = tried[found]
                if not len(left := left[~found]):
                    break
            parts[1, place] = (mean(moved) - values) ** 2 @ shares / 2
        return parts, float(centred**2 @ shares)

    def beyond(self, mean: Curve, domain: tuple[Array, Array]) -> float:
        """Return the mean square of what the mean adds beyond the runs' domain."""
        within = self.a.clip(*domain)
        if not (outside := (within != self.a).any(axis=1)).any():
            return 0.0
        return float((mean(self.a[outside]) - mean(within[outside])) ** 2 @ self.weights[outside] / self.weights.sum())


def _toward_the_tails(uniform: Array, is_unbounded: Mask) -> tuple[Array, Array]:
    """Move the unbounded inputs outward, and return each point's weight. A long tail holds much of the variance."""
    scores, stretch = ndtri(uniform), is_unbounded * _STRETCH / max(int(is_unbounded.sum()), 1) ** 0.75
    moved = scores * (1 + stretch * scores**2)
    weights = np.prod((1 + 3 * stretch * scores**2) * np.exp((scores**2 - moved**2) / 2), axis=1)
    return np.where(is_unbounded, ndtr(moved), uniform).clip(1e-12, 1 - 1e-12), weights


def _squared_error(predictor: Predictor, output: int, points: Array, score: float) -> float:
    """Return an upper limit of the mean squared error, scaled up if the law goes where the band is wider."""
    band, design = predictor.band, predictor.design
    runs, errors = band.plan.calibrating, design.y[:, output] - predictor.means_at_runs(output)
    squares = np.bincount(design.groups, errors**2) / np.bincount(design.groups)
    # A training run that the mean discounts is an error too, though no held-out run may show its like.
    discounted = band.outputs[output].outliers.runs
    ignored = np.sum(errors[discounted[band.plan.folds[discounted] == TRAINS_ONLY]] ** 2) / len(errors)
    squares = squares[np.unique(design.groups[runs])]
    there, here = (
        np.median(own.below + own.above + own.high - own.low)
        for own in (predictor.intervals(points, output), band.held_out[output][1])
    )
    held_out = squares.mean() + score * squares.std() / np.sqrt(len(squares))
    return float(held_out * max(there / here, 1.0) ** 2 + (1 + score) * ignored)


def _indices(replicates: list[tuple[Array, float]], confidence: float) -> tuple[Array, Array, float]:
    """Return the mean's indices, the half-widths of their sampling error, and its variance."""
    parts, wholes = (np.array(own) for own in zip(*replicates, strict=True))
    variance = float(wholes.mean()) + 1e-300
    values = parts.mean(axis=0) / variance
    scatter = (parts - values * wholes[:, None, None]).std(axis=0, ddof=1) / variance / np.sqrt(_REPLICATES)
    return values, stdtrit(_REPLICATES - 1, 1 - _SAMPLING_SHARE * (1 - confidence) / 2) * scatter, variance


def _lowest(part: Array, unexplained: float, shift: float) -> Array:
    """Return the lowest share of the output's variance that this part of the mean's can stand for."""
    own = np.maximum(np.sqrt(part.clip(0, 1)) - shift, 0) ** 2
    return own / (own + (np.sqrt(1 - part.clip(0, 1)) + shift) ** 2 + unexplained + 1e-300)


def sobol_indices(
    predictor: Predictor, output: int, quantiles: Curve, is_unbounded: Mask, size: int, confidence: float, seed: int
) -> Estimates:
    """`quantiles` turns uniform points into inputs. With a crash region, the intervals hold with and without it."""
    from scipy.stats import qmc

    def mean(x: Array) -> Array:
        return predictor.mean(x, [output])[:, 0]

    def succeeds(x: Array, most_chance: float) -> Mask:
        return predictor.crash_chance(x) <= most_chance

    inputs, generator, draws = len(predictor.design.inputs), np.random.default_rng(seed), []
    for _ in range(_REPLICATES):
        uniform = qmc.Sobol(2 * inputs, seed=generator).random_base2(int(np.ceil(np.log2(size / _REPLICATES))))
        moved, weights = _toward_the_tails(uniform := uniform.clip(1e-12, 1 - 1e-12), np.tile(is_unbounded, 2))
        a, b = map(quantiles, np.split(moved, 2, axis=1))
        draws.append(_Draw(a, b, weights))
    readings = [_indices([draw.parts(mean) for draw in draws], confidence)]
    if not (variance := readings[0][2]) > (1e-14 * np.abs(mean(a)).max()) ** 2 + 1e-300:
        raise ValueError("the metamodel is constant under this distribution, so it has no Sobol' indices")
    has_region = predictor.band.crashes is not None and predictor.band.crashes.has_region
    for chance in _CRASH_CHANCES if has_region else ():
        replicates = [draw.parts_among(mean, partial(succeeds, most_chance=chance)) for draw in draws]
        readings.append(_indices(replicates, confidence))

    score = float(ndtri((1 + confidence) / 2))
    beyond = float(np.mean([draw.beyond(mean, predictor.design.domain) for draw in draws]))
    error = _squared_error(predictor, output, quantiles(uniform[:_WIDTH_POINTS, :inputs]), score)
    lower, upper = np.ones((2, inputs)), np.zeros((2, inputs))
    for values, sampling, whole in readings:
        # An error beyond the runs is no average over them, so it does not shrink with their number.
        shift = _SLACK * score * np.sqrt(error / whole / predictor.design.group_count) + np.sqrt(beyond / whole) / 2
        lower = np.minimum(lower, _lowest(values - sampling, (error + beyond) / whole, shift))
        upper = np.maximum(upper, 1 - _lowest(1 - values - sampling, (error + beyond) / whole, shift))
    among_successes = readings[1][0].clip(0, 1) if has_region else None
    return Estimates(
        readings[0][0].clip(0, 1), lower, upper, (error + beyond) / variance, beyond / variance, among_successes
    )
