"""Sobol' indices of a band's mean, with intervals that allow for the mean's own error.

The output is the mean plus an error of relative variance ε². That error moves the root of any part of the variance by
about ε/√n, as it would a regression coefficient, and may besides belong wholly to that part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from uqbands.conformal.predictor import Predictor
from uqbands.numerics.arrays import Array

_REPLICATES = 8
_SLACK = 1.5  # on ε/√n: a process shrinks toward its mean, so its errors are less even than a regression's
_SAMPLING_SHARE = 0.2  # of the risk: points are cheap and runs are not
_WIDTH_POINTS = 1000


class Estimates(NamedTuple):
    """Each array is (2, inputs): the first-order indices, then the total ones."""

    values: Array
    lower: Array
    upper: Array
    unexplained: float  # ε², at its upper limit


def _replicate(mean: Callable[[Array], Array], a: Array, b: Array) -> tuple[Array, float]:
    """Return the parts of the variance, as in Saltelli et al. (2010) and Jansen (1999), and its whole."""
    at_a, at_b = mean(a), mean(b)
    changes = np.array([mean(np.where(np.arange(a.shape[1]) == place, b, a)) for place in range(a.shape[1])]) - at_a
    both = np.append(at_a, at_b)
    return np.array([changes @ (at_b - both.mean()) / len(a), np.mean(changes**2, axis=1) / 2]), float(both.var())


def _squared_error(predictor: Predictor, output: int, points: Array, score: float) -> float:
    """Return an upper limit of the mean squared error, scaled up if the law goes where the band is wider."""
    band = predictor.band
    runs, mean = band.plan.calibrating, band.held_out[output][0]
    squares = (band.design.y[runs, output] - mean) ** 2
    squares = np.bincount(band.design.groups[runs], squares * band.scored.shares[np.isin(band.plan.scored, runs)])
    squares = squares[np.unique(band.design.groups[runs])]
    there, here = (
        np.median(own.below + own.above + own.high - own.low)
        for own in (predictor.intervals(points, output), band.held_out[output][1])
    )
    return float(squares.mean() + score * squares.std() / np.sqrt(len(squares))) * max(there / here, 1.0) ** 2


def sobol_indices(
    predictor: Predictor, output: int, quantiles: Callable[[Array], Array], size: int, confidence: float, seed: int
) -> Estimates:
    """`quantiles` turns uniform points into inputs."""
    from scipy.stats import qmc

    def mean(x: Array) -> Array:
        return predictor.mean(x, [output])[:, 0]

    inputs, generator, each = len(predictor.design.inputs), np.random.default_rng(seed), []
    for _ in range(_REPLICATES):
        uniform = qmc.Sobol(2 * inputs, seed=generator).random_base2(int(np.ceil(np.log2(size / _REPLICATES))))
        a, b = (quantiles(half.clip(1e-12, 1 - 1e-12)) for half in np.split(uniform, 2, axis=1))
        each.append(_replicate(mean, a, b))
    if not (variance := float(np.mean([whole for _, whole in each]))) > (1e-14 * np.abs(mean(a)).max()) ** 2:
        raise ValueError("the metamodel is constant under this distribution, so it has no Sobol' indices")
    parts, wholes = np.array([own for own, _ in each]), np.array([whole for _, whole in each])
    values = parts.mean(axis=0) / variance
    scatter = (parts - values * wholes[:, None, None]).std(axis=0, ddof=1) / variance / np.sqrt(_REPLICATES)
    sampling = stdtrit(_REPLICATES - 1, 1 - _SAMPLING_SHARE * (1 - confidence) / 2) * scatter
    score = float(ndtri((1 + confidence) / 2))

    unexplained = _squared_error(predictor, output, a[:_WIDTH_POINTS], score) / variance
    shift = _SLACK * score * np.sqrt(unexplained / predictor.design.group_count)

    def ratio(part: Array) -> Array:
        """The lowest share of the variance that this part of the mean's can stand for."""
        own = np.maximum(np.sqrt(part.clip(0, 1)) - shift, 0) ** 2
        return own / (own + (np.sqrt(1 - part.clip(0, 1)) + shift) ** 2 + unexplained + 1e-300)

    return Estimates(values.clip(0, 1), ratio(values - sampling), 1 - ratio(1 - values - sampling), unexplained)
