"""The dual's first term, `min_w Σ (Γᵢ + a/n) rᵢ² + θ (|w|² − s)`, when Γ is zero off a few runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from uqbands.numerics.arrays import Array, Indices

from .problem import Problem


class MeanState(NamedTuple):
    """The term's value, its gradient in the multipliers, the minimiser, and minus its Hessian on request."""

    value: float
    gradient: Array
    weights: Array
    curvature: Callable[[], Array | float]


class MeanTerm:
    """A function of the `free` runs' multipliers, then θ if the problem is joint. `capped` runs sit at the cap."""

    def __init__(self, problem: Problem, free: Indices, capped: Indices) -> None:
        self.problem, self.free_count = problem, len(free)
        self.at_cap = np.full(len(capped), problem.cap)
        support = np.concatenate([free, capped])
        self.y, self.psi = problem.y[support], problem.psi[support]
        self.kernel = self.psi @ self.psi.T if problem.joint and problem.a == 0 else None

    def __call__(self, multipliers: Array) -> MeanState:
        if self.problem.joint:
            return self._joint(np.concatenate([multipliers[:-1], self.at_cap]), multipliers[-1])
        squares = self.y[: self.free_count] ** 2
        return MeanState(squares @ multipliers, squares, np.zeros(self.psi.shape[1]), float)

    def _joint(self, gamma: Array, theta: float) -> MeanState:
        problem, psi, free = self.problem, self.psi, self.free_count
        _, correlation, spectrum = problem.fit_term
        theta = max(theta, 1e-13 * gamma.sum())  # keeps the identity below from drowning in rounding
        diagonal = spectrum + theta
        unweighted = correlation / diagonal

        # Woodbury's identity keeps the system the size of the support: S = I + √Γ Ψ diag(1/diagonal) Ψ' √Γ, and
        # √Γ r = S⁻¹ √Γ (y − Ψ unweighted). Ψ is (support, features).
        if self.kernel is None:
            scaled = psi / np.sqrt(diagonal)
            system = scaled @ scaled.T
        else:
            system = self.kernel / theta
        root = np.sqrt(gamma)
        system *= root
        system *= root[:, None]
        system.flat[:: len(system) + 1] += 1
        factor = cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)
        target = root * (self.y - psi @ unweighted)
        weighted = lapack.dpotrs(factor, target, lower=1)[0]
        weights = unweighted + (root * weighted) @ psi / diagonal
        residuals = (weighted / root)[:free]
        value = target @ weighted - correlation @ unweighted - theta * problem.norm_bound  # up to a constant

        def curvature() -> Array:
            """2 J'(Ψ'WΨ + θI)⁻¹J with J = [Ψ'diag(r), −w]: (free + 1, free + 1).

            Its block for the runs is 2 diag(r/√Γ) (I − S⁻¹) diag(r/√Γ).
            """
            inverse = lapack.dpotri(factor, lower=1)[0][:free, :free]  # its upper triangle stays zero
            leverage = -inverse - inverse.T
            leverage.flat[:: free + 1] = 1 - inverse.diagonal()
            cross_term = root * (psi @ (weights / diagonal))
            solved = lapack.dpotrs(factor, cross_term, lower=1)[0]
            scale = residuals / root[:free]
            matrix = np.empty((free + 1, free + 1))
            leverage *= 2 * scale
            np.multiply(leverage, scale[:, None], out=matrix[:free, :free])
            matrix[free, :free] = matrix[:free, free] = -2 * scale * solved[:free]
            matrix[free, free] = 2 * max(weights @ (weights / diagonal) - cross_term @ solved, 0)
            return matrix

        return MeanState(value, np.append(residuals**2, weights @ weights - problem.norm_bound), weights, curvature)
