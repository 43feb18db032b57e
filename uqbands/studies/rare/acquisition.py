"""Where a reliability study puts its runs. Distances are in standard normal space, and so in standard deviations."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from uqbands.numerics.arrays import Array, weighted_draw

from .sampler import WeightedSample

_INITIAL_INDEX = 4.5  # the initial design is scaled for this reliability index, a probability of 3e-6
_MAX_INITIAL_STD, _MAX_INITIAL_SCORE = 2.3, 5.5
_EXTRA_RADIUS = 1.3  # past the known failures: a failure region that matters reaches well inside that sphere
_CANDIDATES = 3000
_PROBE_STEP = 0.1


def initial_design(count: int, dimension: int, generator: np.random.Generator) -> Array:
    """Return a Latin hypercube of a normal law wider than the standard one, by less as the dimension grows."""
    from scipy.stats import qmc

    # A point stays near the middle of its stratum, so that the outermost ones always reach about as far.
    midpoints = qmc.LatinHypercube(dimension, scramble=False, rng=generator).random(count)
    uniform = midpoints + generator.uniform(-0.3, 0.3, midpoints.shape) / count
    std = min(np.sqrt(1 + 1.3 * _INITIAL_INDEX**2 / dimension), _MAX_INITIAL_STD)
    return (std * ndtri(uniform)).clip(-_MAX_INITIAL_SCORE, _MAX_INITIAL_SCORE)


def near_limit_state(
    sample: WeightedSample, u_function: Array, runs: Array, count: int, generator: np.random.Generator
) -> Array:
    """Choose a batch greedily, to lie near as much as possible of the probability that may be misclassified.

    `u_function` is the learning function U at the sample's points, so that Φ(−U) is the chance of a misclassification.
    """
    scale = np.sort(u_function)[: 20 * count][-1]  # even a confident model must offer enough candidates
    misclassified = sample.weights * ndtr(-u_function / max(scale / 2, 1.0))
    drawn = weighted_draw(misclassified, max(30 * count, 300), generator)
    u, merit = sample.u[drawn], np.exp(-u_function[drawn] / max(scale, 1.0))
    distances, chosen = cdist(u, u), list[int]()
    nearest = np.minimum(cdist(u, runs).min(axis=1, initial=np.inf), np.quantile(distances, 0.9)) + 1e-9
    for _ in range(min(count, len(u))):
        gains = merit * (np.maximum(nearest**2 - distances**2, 0) @ merit)
        gains[chosen] = -1.0
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return u[chosen]


def exploration_candidates(probability: float, dimension: int, generator: np.random.Generator) -> tuple[Array, Array]:
    """Return points of the ball in which another failure region of such a probability could lie, and their weights.

    Nearer the origin a smaller region matters, so a gap among the runs weighs more there.
    """
    index = -float(ndtri(np.clip(probability, 1e-8, 0.1))) + _EXTRA_RADIUS
    directions = generator.normal(size=(_CANDIDATES, dimension))
    radii = np.sqrt(dimension - 1 + index**2) * generator.uniform(size=_CANDIDATES) ** (1 / dimension)
    weights = np.exp(-(radii**2) / (dimension - 1 + index**2))
    return radii[:, None] * directions / np.linalg.norm(directions, axis=1, keepdims=True), weights


def maximin(candidates: Array, weights: Array, runs: Array, count: int) -> Array:
    """Take in turn the candidate with the largest weighted distance to the runs. This relies on no model."""
    nearest, chosen = cdist(candidates, runs).min(axis=1), []
    for _ in range(count):
        chosen.append(int((weights * nearest).argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(candidates - candidates[chosen[-1]], axis=1))
    return candidates[chosen]


def crash_probes(crashes: Array, runs: Array) -> Array:
    """Return a point just beyond each crash, unless a run is there. It crashes too if the inputs are the cause."""
    probes = crashes + _PROBE_STEP * crashes / np.maximum(np.linalg.norm(crashes, axis=1, keepdims=True), 1e-100)
    return probes[cdist(probes, runs).min(axis=1, initial=np.inf) > _PROBE_STEP / 2]
