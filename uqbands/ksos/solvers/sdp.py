"""The primal as a semi-definite program in cvxpy: slow, and independent of the dual's derivation."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from .problem import Dual, Problem, SolverResult


def solve_sdp(problem: Problem, tol: float) -> SolverResult:
    import cvxpy as cp

    phi, count = problem.band.values, problem.size
    unit = float(np.sqrt(np.mean(problem.y**2))) or 1.0  # conic solvers expect numbers near 1
    matrix = cp.Variable((phi.shape[1], phi.shape[1]), PSD=True)
    weights = cp.Variable(problem.psi.shape[1]) if problem.joint else None
    f = cp.sum(cp.multiply(phi @ matrix, phi), axis=1)
    squares = (problem.y / unit) ** 2 if weights is None else cp.square(problem.y / unit - problem.psi @ weights)
    cost = (problem.a * cp.sum(squares) + problem.b * cp.sum(f)) / count
    cost += problem.lambda1 * cp.trace(matrix) + problem.lambda2 * unit**2 * cp.sum_squares(matrix)
    if np.isfinite(problem.cap):
        excess = cp.Variable(count, nonneg=True)
        cost, f = cost + problem.cap * cp.sum(excess), f + excess
    constraints = [squares <= f]
    if weights is not None:
        constraints.append(cp.norm(weights) <= np.sqrt(problem.norm_bound) / unit)
    program = cp.Problem(cp.Minimize(cost), constraints)
    # An interior-point step costs p⁶, and badly scaled problems defeat it.
    solvers: list[dict[str, Any]] = [{"solver": "CLARABEL"}] if phi.shape[1] <= 60 else []
    for settings in [*solvers, {"solver": "SCS", "eps_abs": tol / 100, "eps_rel": tol / 100}]:
        with suppress(cp.SolverError), warnings.catch_warnings(action="ignore", category=UserWarning):
            program.solve(**settings)  # our own gap tells how accurate it is
        if matrix.value is not None:
            break
    else:
        raise RuntimeError("cvxpy could not solve this problem: use solver='newton'")

    values, vectors = np.linalg.eigh(np.asarray(matrix.value) * unit**2)
    found = np.zeros(problem.psi.shape[1]) if weights is None else np.asarray(weights.value) * unit
    primal = problem.feasible(vectors[:, values > 0] * np.sqrt(values[values > 0]), found)
    gamma = np.clip(np.ravel(constraints[0].dual_value), 0, problem.cap)
    positive = np.maximum(np.linalg.eigvalsh(problem.dual_matrix(gamma)), 0)
    bound = problem.residual_bound(gamma, primal.weights) - positive @ positive / (4 * problem.lambda2)
    return SolverResult(primal, Dual(max(bound, 0.0), gamma, np.nan), program.solver_stats.num_iters or 0)
