"""The authors' solver: accelerated projected gradient on the dual, with one eigendecomposition of B a step."""

from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array

from .mean_term import MeanTerm
from .problem import Dual, Problem, SolverResult

_CHECK_EVERY = 5  # steps: a certificate costs about as much as one


class _Point(NamedTuple):
    multipliers: Array  # Γ, then θ if the problem is joint
    value: float
    gradient: Array
    factor: Array
    weights: Array
    band_term: float


def _evaluate(problem: Problem, multipliers: Array) -> _Point:
    gamma = multipliers[: problem.size]
    values, vectors = np.linalg.eigh(problem.dual_matrix(gamma))
    positive = values > 0
    factor = vectors[:, positive] * np.sqrt(values[positive] / (2 * problem.lambda2))
    support = np.flatnonzero(gamma) if gamma.any() else np.arange(1)
    active = np.concatenate([np.maximum(gamma[support], 1e-100), multipliers[problem.size :]])
    mean = MeanTerm(problem, support, support[:0])(active)
    f, r2 = problem.squares(factor, mean.weights)
    gradient = np.concatenate([r2 - f, mean.gradient[len(support) :]])
    band_term = float(values[positive] @ values[positive]) / (4 * problem.lambda2)
    return _Point(multipliers, mean.value - band_term, gradient, factor, mean.weights, band_term)


def _metric(problem: Problem, point: _Point) -> Array:
    """Scale θ so that its curvature matches that of Γ, which is near `1/(2λ₂)`."""
    metric = np.ones(len(point.multipliers))
    if problem.joint:
        theta = point.multipliers[-1]
        curvature = 2 * point.weights @ (point.weights / (problem.fit_term.spectrum + theta))
        metric[-1] = 1 / (2 * problem.lambda2) / max(curvature, problem.norm_bound / theta / 100)
    return metric


def solve_agd(problem: Problem, tol: float, max_steps: int = 10_000) -> SolverResult:
    """Run FISTA with scaled variables, backtracking and restarts, to the same certified gap as Newton."""
    squares = problem.y**2
    start = np.full(problem.size, min((problem.b + problem.lambda1 + problem.lambda2) / problem.size, problem.cap))
    floor, ceiling = np.zeros(problem.size), np.full(problem.size, problem.cap)
    if problem.joint:
        theta = problem.width_cost(squares.mean() or 1.0) / (problem.norm_bound + squares.max())
        start, floor, ceiling = np.append(start, theta), np.append(floor, 1e-12 * theta), np.append(ceiling, np.inf)
    current = ahead = _evaluate(problem, start)
    primal, dual = problem.feasible(current.factor, current.weights), problem.no_bound()
    length, momentum = 2 * problem.lambda2, 1.0

    for step in range(1, max_steps + 1):
        metric = _metric(problem, ahead)
        lowest = np.concatenate([floor[: problem.size], np.maximum(floor, ahead.multipliers / 4)[problem.size :]])
        for _ in range(60):
            trial = _evaluate(problem, np.clip(ahead.multipliers + length * metric * ahead.gradient, lowest, ceiling))
            move = trial.multipliers - ahead.multipliers
            promised = ahead.value + ahead.gradient @ move - move @ (move / metric) / (2 * length)
            if trial.value >= promised - 1e-13 * abs(promised):
                break
            length /= 2
        if step % _CHECK_EVERY == 0:
            gamma = trial.multipliers[: problem.size]
            primal = min(primal, problem.feasible(trial.factor, trial.weights, 200), key=lambda found: found.value)
            bound = problem.residual_bound(gamma, trial.weights) - trial.band_term
            dual = max(dual, Dual(bound, gamma, trial.multipliers[-1]), key=lambda found: found.value)
            if problem.gap(primal.value, dual.value) <= tol:
                break
        if trial.value < current.value:
            momentum = 1.0
        following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        leap = trial.multipliers + (momentum - 1) / following * (trial.multipliers - current.multipliers)
        ahead = trial if momentum == 1 else _evaluate(problem, np.clip(leap, lowest, ceiling))
        current, momentum, length = trial, following, 1.1 * length
    return SolverResult(primal, dual, step)
