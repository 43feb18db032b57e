"""The fast solver. At useful lengthscales A has low rank and few multipliers are off their bounds.

So each round solves the dual on a working set of runs and a small subspace, then adds the runs on the wrong side of the
band and the directions where B is positive, until a certificate closes the gap.
"""

import numpy as np

from uqbands.numerics.arrays import Array, Indices

from .barrier import RestrictedDual
from .certificate import Certifier
from .mean_term import MeanTerm
from .problem import Dual, Primal, Problem, SolverResult

_MAX_ROUNDS = 60  # a few are usual; this only ends a solve that cycles
_PATIENCE = 8  # rounds in a row that may fail to shrink the gap by a tenth
_FIRST_RUNS = 60  # a step on fewer costs as much, in calls
_MAX_ADDED_RUNS = 400  # runs a round: a step's cost is cubic in the working set
_FIRST_DIRECTIONS = 20  # above A's rank at useful lengthscales
_ROUGH_FEATURES = 250  # enough to guess the largest residuals, at a small part of a solve's cost
_GAP_REDUCTION = 100  # of the gap, in a round: more is wasted on a working set that will change


def solve_newton(problem: Problem, tol: float, start: Dual | None = None, max_rank: float = np.inf) -> SolverResult:
    """Solve to the relative gap `tol`, from a neighbouring problem's multipliers if given.

    It gives up, with a feasible point and the gap reached, once A's rank passes `max_rank`.
    """
    phi, cap = problem.band.values, problem.cap
    weights = np.zeros(problem.psi.shape[1])
    if not problem.y.any():
        return SolverResult(Primal(0.0, np.empty((phi.shape[1], 0)), weights), problem.no_bound(), 0)
    free, gamma, theta, gap = _first_multipliers(problem, start)
    basis = np.linalg.qr(problem.band.gram[:, :_FIRST_DIRECTIONS])[0]
    ceiling = np.minimum(cap, _largest_multipliers(problem))
    certify, primal, dual, steps = Certifier(problem), None, problem.no_bound(), 0

    gaps: list[float] = []
    for _ in range(_MAX_ROUNDS):
        capped = np.setdiff1d(np.flatnonzero(gamma), free, assume_unique=True)
        reduced, pinned = phi[free] @ basis, phi[capped] @ basis
        cost = basis.T @ (problem.linear_cost @ basis)
        typical = gamma[free].mean() or ceiling[free].min()
        multipliers, top = np.maximum(gamma[free], 0.01 * typical), ceiling[free]
        if problem.joint:
            multipliers, top = np.append(multipliers, theta), np.append(top, 1e12 * theta)
        offset = cost - (pinned.T * gamma[capped]) @ pinned
        restricted = RestrictedDual(MeanTerm(problem, free, capped), reduced, offset, problem.lambda2, top)
        point, taken = restricted.maximise(np.minimum(multipliers, 0.99 * top), gap, _GAP_REDUCTION)
        steps += taken
        gamma[free], theta, weights = point.multipliers[: len(free)], point.multipliers[-1], point.mean.weights
        basis = basis @ point.directions
        factor = basis * np.sqrt(point.amplitudes)

        bounded = problem.within_norm(weights)
        f, r2 = problem.squares(factor, bounded)
        if primal is None and len(free) < _MAX_ADDED_RUNS and np.count_nonzero((r2 > f) & (gamma == 0)) > len(free):
            free = _next_working_set(gamma, free, f, r2, cap, keep_all=True)  # too far off to be worth a certificate
            continue
        candidate = problem.made_feasible(factor, bounded, f, r2, max_patches=50 + basis.shape[1])
        if primal is None or candidate.value < primal.value:
            primal = candidate
        certificate = certify(gamma, weights, basis[:, point.spectrum > 0], point.amplitudes.sum(), gap)
        if certificate.value > dual.value:
            dual = Dual(certificate.value, gamma.copy(), theta)
        gaps.append(primal.value - dual.value)
        stuck = len(gaps) > _PATIENCE and gaps[-1] > 0.9 * gaps[-1 - _PATIENCE]
        if problem.gap(primal.value, dual.value) <= tol or np.count_nonzero(point.spectrum > 0) > max_rank or stuck:
            break
        stalled = gaps[-1] > gap / 2  # then drop nothing, or the rounds can cycle
        gap = gaps[-1] if np.isfinite(cap) else min(gaps[-1], 2 * gap)

        if not stalled:  # keep the directions where B is nearly positive, and as many again with some to spare
            nearly_binding = point.spectrum > -0.1 * np.vecdot(point.directions.T @ cost, point.directions.T)
            basis = basis[:, -(2 * np.count_nonzero(nearly_binding) + 15) :]
        basis = np.linalg.qr(np.hstack([basis, certificate.directions]))[0]
        free = _next_working_set(gamma, free, f, r2, cap, stalled)
    assert primal is not None
    return SolverResult(primal, dual, steps)


def _first_multipliers(problem: Problem, start: Dual | None) -> tuple[Indices, Array, float, float]:
    """Return the first working set, Γ, θ, and a guess of the gap."""
    if start is not None and start.value > 0:
        gamma = np.minimum(start.gamma, problem.cap)
        free = np.argsort(-gamma)[: max(np.count_nonzero(gamma > 1e-3 * gamma.max()), _FIRST_RUNS)]
        return free, np.where(np.isin(np.arange(problem.size), free), gamma, 0), start.theta, start.value / 2
    squares = _rough_residuals(problem) ** 2 + 1e-8 * np.mean(problem.y**2) if problem.joint else problem.y**2
    # About b / cap multipliers end at the cap.
    count = int(min(2 * problem.b / problem.cap, problem.size)) + _FIRST_RUNS
    if problem.joint and problem.a < problem.b:  # with little else to pin the mean, many constraints do
        count = max(count, min(problem.size // 6, _MAX_ADDED_RUNS))
    free = np.argsort(-squares)[:count]
    gamma = np.zeros(problem.size)
    gamma[free] = (problem.b + problem.lambda1 + problem.lambda2 * squares.max()) / len(free)
    hard_cost = problem.b * squares.mean() + problem.lambda1 * squares.max() + problem.lambda2 * squares.max() ** 2
    gap = min(hard_cost, problem.cap * squares.sum())
    return free, gamma, gap / (problem.norm_bound + squares.max()), gap


def _rough_residuals(problem: Problem) -> Array:
    """Return those of a ridge fit within the norm bound, on the leading features: the largest are likely to bind."""
    leading = problem.psi[:, np.argsort(-np.einsum("ij,ij->j", problem.psi, problem.psi))[:_ROUGH_FEATURES]]
    spectrum, vectors = np.linalg.eigh(leading.T @ leading)
    ridges = spectrum[-1] * np.logspace(3, -12, 46)[:, None]
    paths = problem.y @ leading @ vectors / (np.abs(spectrum) + ridges)
    weights = paths[max(np.count_nonzero(np.vecdot(paths, paths) <= problem.norm_bound) - 1, 0)]
    return problem.y - leading @ (vectors @ weights)


def _largest_multipliers(problem: Problem) -> Array:
    """Bound Γ by `Γᵢ|φᵢ|² ≤ |D| + 2λ₂|A|`, so that a subspace that cannot hold a run still has an optimum."""
    norms = problem.band.norms
    return 2 * (problem.b + problem.lambda1 + 2 * problem.lambda2 * np.sum(problem.y**2 / norms)) / norms


def _next_working_set(gamma: Array, free: Indices, f: Array, r2: Array, cap: float, keep_all: bool) -> Indices:
    """Keep the runs near the band's edge, add the most misplaced, and set the others' `gamma` to its nearer bound."""
    outside = gamma > cap / 2
    misplaced = np.where(outside, f - r2, r2 - f) / (f + r2 + 1e-300)
    undecided = np.minimum(gamma, cap - gamma) > 1e-2 * gamma.max()
    kept = free if keep_all else free[(misplaced[free] > -0.02) | undecided[free]]
    others = np.setdiff1d(np.argsort(-misplaced), kept, assume_unique=True)
    added = np.clip(np.count_nonzero(misplaced[others] > 0), 30, np.clip(len(kept), 100, _MAX_ADDED_RUNS))
    gamma[others[added:]] = np.where(outside[others[added:]], cap, 0.0)
    return np.concatenate([kept, others[:added]])
