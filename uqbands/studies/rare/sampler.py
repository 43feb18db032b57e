"""The probability of a rare event `{u: performance(u) ≥ 0}` in standard normal space, and a weighted sample of it.

Subset simulation (Au and Beck, 2001) finds the event and all its branches. A Gaussian mixture is fitted to those
points, and importance sampling from it, on scrambled Sobol' points, gives an error of well under a percent.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import orth
from scipy.special import logsumexp, ndtri, softmax, stdtrit

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.imports import imported

from .law import Law

Performance = Callable[[Array], Array]

MIN_PROBABILITY = 1e-10  # subset simulation stops at the first intermediate event that is this rare
_CHAIN_LENGTH = 10  # so each intermediate event has a conditional probability of one tenth
_COMPONENTS, _REFITS, _REFIT_POINTS = 16, 2, 3000
_DEFENSIVE_WEIGHT = 0.1  # of a wide, centred component, which also reaches the branches that the chains lost
_REPLICATES = 16
_GRADIENT_POINTS, _GRADIENT_STEP = 200, 0.05
_MIN_EIGENVALUE = 0.015  # they add up to 1. A direction with less is kept only if it stands above the noise
_TAIL_POINTS = 2**13


def subset_simulation(
    performance: Performance, dimension: int, generator: np.random.Generator, min_probability: float, goal: float
) -> tuple[float, Array]:
    """Raise the level to the `goal`, or until its probability falls to the minimum. Return it and points above it."""
    chains = min(200 + 30 * dimension, 500)  # more inputs allow more branches, and a lost one is never found again
    u, probability, step = generator.normal(size=(chains * _CHAIN_LENGTH, dimension)), 1.0, 0.6
    values = performance(u)
    while True:
        level = float(np.sort(values)[-chains])
        if level == values.min() < values.max():  # a plateau: go on from whatever is above it
            level = float(values[values > level].min())
        probability *= np.mean(values >= level)
        if level >= goal or probability <= min_probability or level == values.min() or step < 1e-3:
            return min(level, goal), u[values >= min(level, goal)]
        starts = np.resize(np.flatnonzero(values >= level), chains)
        u, values, visited = u[starts], values[starts], []
        for _ in range(_CHAIN_LENGTH):  # a preconditioned Crank-Nicolson proposal keeps the normal law invariant
            proposal = np.sqrt(1 - step**2) * u + step * generator.normal(size=u.shape)
            accepted = (proposed_values := performance(proposal)) >= level
            u, values = np.where(accepted[:, None], proposal, u), np.where(accepted, proposed_values, values)
            step = min(step * np.exp(accepted.mean() - 0.4), 0.95)
            visited.append((u, values))
        u, values = map(np.concatenate, zip(*visited, strict=True))


def _failure_informed_projection(performance: Performance, points: Array, stepped: Any) -> Array:
    """Return the projection on the directions in which the performance function varies (Uribe et al., 2021).

    In any other direction the event's mean is zero and a sample's is noise, which in many inputs ruins the weights.
    No gradient shows the `stepped` variables, of the discrete inputs, so they are always kept.
    """
    u, dimension = points[evenly_spaced(len(points), _GRADIENT_POINTS)], points.shape[1]
    moved = u[:, None] + _GRADIENT_STEP * np.eye(dimension + 1, dimension)
    values = performance(moved.reshape(-1, dimension)).reshape(len(u), -1)
    gradients = values[:, :-1] - values[:, -1:]
    if not (sizes := np.abs(gradients).max(axis=1)).all():  # a plateau shows no direction
        return np.eye(dimension)
    normals = gradients / sizes[:, None]
    eigenvalues, directions = np.linalg.eigh(normals.T @ (normals / np.vecdot(normals, normals)[:, None]) / len(u))
    kept = directions[:, eigenvalues > min(_MIN_EIGENVALUE, 10 * np.median(eigenvalues) + 1e-6)]
    kept = orth(np.hstack([kept, np.eye(dimension)[:, stepped]])) if len(stepped) else kept
    return kept @ kept.T


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Isotropic components, none narrower than the standard normal law, so that no importance weight can be huge."""

    means: Array
    stds: Array
    proportions: Array

    @classmethod
    def around(cls, points: Array, projection: Array, generator: np.random.Generator) -> Self:
        """Fit a mixture to unweighted points, starting from the centres of k-means++ and one at the origin."""
        count, seed = min(_COMPONENTS, len(points)), int(generator.integers(2**31))
        seeding = imported("sklearn.cluster").kmeans_plusplus
        means = np.vstack([seeding(points @ projection, count, random_state=seed, n_local_trials=1)[0], 0 * points[0]])
        start = cls(means, np.ones(len(means)), np.full(len(means), 1 / len(means)))
        return start.refitted(points, np.ones(len(points)), projection)

    def _log_densities(self, u: Array) -> Array:
        squares = np.vecdot(u, u)[:, None] - 2 * u @ self.means.T + np.vecdot(self.means, self.means)
        return np.log(self.proportions) - u.shape[1] * np.log(self.stds) - squares / (2 * self.stds**2)

    def refitted(self, u: Array, weights: Array, projection: Array) -> Self:
        """Take three steps of weighted expectation-maximisation. The last component stays the defensive one."""
        mixture, weights = self, weights / weights.sum()
        for _ in range(3):
            responsibilities = softmax(mixture._log_densities(u)[:, :-1], axis=1) * weights[:, None] + 1e-100
            masses = responsibilities.sum(axis=0)
            means = responsibilities.T @ u / masses[:, None] @ projection
            variances = (np.vecdot(u, u) @ responsibilities / masses - np.vecdot(means, means)) / u.shape[1]
            stds = np.sqrt(np.append(variances, weights @ np.vecdot(u, u) / u.shape[1]).clip(1))
            shares = (1 - _DEFENSIVE_WEIGHT) * (0.8 * masses + 0.2 / len(masses))  # an unlikely branch needs points too
            mixture = type(self)(np.vstack([means, 0 * u[0]]), stds, np.append(shares, _DEFENSIVE_WEIGHT))
        return mixture

    def transform(self, uniform: Array) -> tuple[Array, Array]:
        """Turn uniform points, whose first column picks the component, into points u and their importance weights."""
        chosen = np.searchsorted(np.cumsum(self.proportions)[:-1], uniform[:, 0])
        u = self.means[chosen] + self.stds[chosen, None] * ndtri(uniform[:, 1:].clip(1e-12, 1 - 1e-12))
        return u, np.exp(-np.vecdot(u, u) / 2 - logsumexp(self._log_densities(u), axis=1))


class WeightedSample(NamedTuple):
    """Points of an event, whose weights add up to its probability. They come from independent replicates."""

    u: Array
    weights: Array
    replicates: Indices

    def probability(self, among: Mask | bool = True) -> float:
        return min(float(np.sum(self.weights * among)), 1.0)

    def error(self, among: Mask | bool, confidence: float) -> float:
        """Return the half-width of Student's confidence interval for that probability."""
        estimates = _REPLICATES * np.bincount(self.replicates, self.weights * among, _REPLICATES)
        return float(stdtrit(_REPLICATES - 1, (1 + confidence) / 2) * estimates.std(ddof=1) / np.sqrt(_REPLICATES))


@dataclass(frozen=True, eq=False)
class RareEvent:
    """The event `performance ≥ level`, and its importance density. The level is under the goal if that was too rare."""

    level: float
    mixture: GaussianMixture

    @classmethod
    def of(
        cls,
        performance: Performance,
        dimension: int,
        generator: np.random.Generator,
        min_probability: float = MIN_PROBABILITY,
        goal: float = 0.0,
        stepped: Any = (),
    ) -> Self:
        level, points = subset_simulation(performance, dimension, generator, min_probability, goal)
        projection = _failure_informed_projection(performance, points, stepped)
        mixture = GaussianMixture.around(points, projection, generator)
        for _ in range(_REFITS):
            u, weights = mixture.transform(generator.uniform(size=(_REFIT_POINTS, dimension + 1)))
            if np.count_nonzero(inside := performance(u) >= level) > 10 * _COMPONENTS:
                mixture = mixture.refitted(u[inside], weights[inside], projection)
        return cls(level, mixture)

    def enlarged(self, probability: float, performance: Performance, size: int, generator: np.random.Generator) -> Self:
        """Lower the level, if need be, until the event has about this probability."""
        u, weights = self.mixture.transform(generator.uniform(size=(size, self.mixture.means.shape[1] + 1)))
        return replace(self, level=min(self.level, upper_quantile(performance(u), weights, probability * size)))

    def sample(self, performance: Performance, size: int, generator: np.random.Generator) -> WeightedSample:
        """Draw `size` points, a power of two, and keep those in the event."""
        from scipy.stats import qmc

        parts = []
        for replicate in range(_REPLICATES):
            sobol = qmc.Sobol(self.mixture.means.shape[1] + 1, seed=generator)
            u, weights = self.mixture.transform(sobol.random(size // _REPLICATES))
            inside = performance(u) >= self.level
            parts.append((u[inside], weights[inside] / size, np.full(np.count_nonzero(inside), replicate)))
        return WeightedSample._make(map(np.concatenate, zip(*parts, strict=True)))


def upper_quantile(values: Array, weights: Array, mass: float) -> float:
    """Return the largest value that has this much weight at or above it, or else the smallest value."""
    order = np.argsort(-values)
    return float(values[order[min(int(np.searchsorted(np.cumsum(weights[order]), mass)), len(values) - 1)]])


def _in_standard_space(function: Performance, law: Law, threshold: float = 0.0) -> Performance:
    return lambda u: function(law.physical(u)).clip(-1e100, 1e100) - threshold - 1e-300  # equality is no failure


def tail_probability(
    function: Performance, threshold: float, law: Law, seed: int, confidence: float
) -> tuple[float, float, float]:
    """Return the probability that `function` exceeds the threshold, between the ends of its confidence interval."""
    generator, performance = np.random.default_rng(seed), _in_standard_space(function, law, threshold)
    sample = RareEvent.of(performance, law.dimension, generator, stepped=law.stepped).sample(
        performance, _TAIL_POINTS, generator
    )
    exceeds = performance(sample.u) >= 0
    estimate, error = sample.probability(exceeds), sample.error(exceeds, confidence)
    return max(estimate - error, 0.0), estimate, min(max(estimate + error, MIN_PROBABILITY), 1.0)


def tail_quantile(function: Performance, law: Law, tail: float, seed: int, confidence: float) -> tuple[float, ...]:
    """Return the value that `function` exceeds with probability `tail`, between the ends of its confidence interval."""
    generator, performance = np.random.default_rng(seed), _in_standard_space(function, law)
    event = RareEvent.of(performance, law.dimension, generator, 30 * tail, np.inf, law.stepped)
    sample = event.sample(performance, 2 * _TAIL_POINTS, generator)
    values = function(law.physical(sample.u))
    error = min(sample.error(values >= upper_quantile(values, sample.weights, tail), confidence), tail)
    return tuple(upper_quantile(values, sample.weights, mass) for mass in (tail + error, tail, tail - error))
