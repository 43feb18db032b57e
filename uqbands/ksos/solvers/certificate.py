"""A true lower bound from any multipliers, without the eigendecomposition of the whole of B."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, eigh, solve_triangular

from uqbands.numerics.arrays import Array

from .problem import Problem

_NEW_DIRECTIONS = 40  # a round, at most: all eigenvectors would cost several times as much


class Certificate(NamedTuple):
    value: float
    directions: Array  # where B is positive or nearly so: what the subspace should hold next


class Certifier:
    """If `B(tΓ) ⪯ Z` and `Z ⪰ 0`, then `|[B(tΓ)]₊| ≤ |Z|`. Z is an estimate of `[B]₊`, and t ≤ 1 makes it hold."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._ridge, self._root = np.nan, np.empty(0)
        self._whitened: dict[int, Array] = {}

    def _cost_root(self, ridge: float) -> Array:
        """Return the lower Cholesky factor of `D + ridge·I`: (features, features)."""
        if ridge != self._ridge:
            cost = self.problem.linear_cost.copy()
            cost.flat[:: len(cost) + 1] += ridge
            self._ridge, self._root = ridge, cholesky(cost.T, lower=True, overwrite_a=True, check_finite=False)
            self._whitened.clear()
        return self._root

    def _whitened_features(self, runs: list[int]) -> Array:
        """Return `root⁻¹ φᵢ` as columns. Most runs stay from one round to the next."""
        if new := [run for run in runs if run not in self._whitened]:
            solved = solve_triangular(self._root, self.problem.band.values[new].T, lower=True, check_finite=False)
            self._whitened.update(zip(new, solved.T, strict=True))
        return np.array([self._whitened[run] for run in runs]).T

    def _positive_part(self, rows: Array, basis: Array, root: Array) -> tuple[Array, Array]:
        """Improve the positive eigenpairs of `B = rows'rows − D` by one preconditioned Rayleigh-Ritz step."""

        def times_b(vectors: Array) -> Array:
            return rows.T @ (rows @ vectors) - self.problem.linear_cost @ vectors

        if not basis.shape[1]:
            return np.empty(0), basis
        image = times_b(basis)
        residual = image - basis @ (basis.T @ image)
        basis = np.linalg.qr(np.hstack([basis, residual, cho_solve((root, True), residual, check_finite=False)]))[0]
        values, vectors = np.linalg.eigh(basis.T @ times_b(basis))
        return values[values > 0], basis @ vectors[:, values > 0]

    def __call__(self, gamma: Array, weights: Array, positive: Array, trace: float, gap: float) -> Certificate:
        """Certify `gamma`, given B's `positive` directions in the subspace, A's `trace`, and the `gap` to beat."""
        problem = self.problem
        support = np.flatnonzero(gamma)
        rows = problem.band.values[support] * np.sqrt(gamma[support])[:, None]
        dimension = rows.shape[1]

        # Where λ₁ is too small to make D definite, Z gets a ridge whose cost is a small part of the gap.
        affordable = min(gap / trace / 20, np.sqrt(problem.lambda2 * gap / dimension) / 2)
        ridge = max(affordable, 1e-13 * problem.b) if problem.lambda1 < max(affordable / 10, 1e-13 * problem.b) else 0.0
        root = self._cost_root(ridge)
        values, leading = self._positive_part(rows, positive, root)
        values = np.minimum(values, 4 * problem.lambda2 * trace)  # far past 2λ₂A, a smaller t is the cheaper remedy

        # Whiten by D + Z, so that t is the inverse of the largest eigenvalue left.
        spread = solve_triangular(root, leading * np.sqrt(values), lower=True, check_finite=False)
        axes, lengths, _ = np.linalg.svd(spread, full_matrices=False)

        def shrink(vectors: Array) -> Array:
            return vectors - (axes * (1 - 1 / np.sqrt(1 + lengths**2))) @ (axes.T @ vectors)

        columns = shrink(self._whitened_features(support.tolist()) * np.sqrt(gamma[support]))
        tall = dimension > len(support)
        load = columns.T @ columns if tall else columns @ columns.T
        wanted = max(len(load) - 2 * len(values) - _NEW_DIRECTIONS, 0), len(load) - 1
        loads, modes = eigh(load, subset_by_index=wanted, check_finite=False)
        binding = modes[:, -(np.count_nonzero(loads > 0.9) + 3) :]
        binding = shrink(columns @ binding if tall else binding)
        binding = solve_triangular(root, binding, lower=True, trans="T", check_finite=False)

        band_term = (values @ values + 2 * ridge * values.sum() + dimension * ridge**2) / (4 * problem.lambda2)
        value = problem.residual_bound(gamma, weights) / max(1.0, loads[-1]) - band_term
        return Certificate(float(value), np.hstack([leading, binding]))
