"""The kSoS problem in features, shared by its three solvers.

    minimise    a/n Σ rᵢ² + b/n Σ fᵢ + λ₁ tr A + λ₂ |A|²_F + cap · Σ (rᵢ² − fᵢ)₊
    over        A ⪰ 0 and |w|² ≤ s,   where fᵢ = φᵢ'Aφᵢ and r = y − Ψw.

An infinite `cap` gives the hard constraints fᵢ ≥ rᵢ². With multipliers 0 ≤ Γ ≤ cap and θ ≥ 0, the dual is

    min_w [Σ (Γᵢ + a/n) rᵢ² + θ (|w|² − s)] − |[B]₊|²_F / (4λ₂),   B = Φ'diag(Γ − b/n)Φ − λ₁I,   A = [B]₊ / (2λ₂).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqbands.ksos.features import Features
from uqbands.numerics.arrays import Array, Indices

_NEGLIGIBLE_SHARE = 1e-5  # squared residuals under this share of the mean y² count as zero in the gap


class Primal(NamedTuple):
    """A feasible point, with `A = factor factor'`."""

    value: float
    factor: Array
    weights: Array


class Dual(NamedTuple):
    """A proven lower bound, and the multipliers that gave it."""

    value: float
    gamma: Array
    theta: float


class FitTerm(NamedTuple):
    """`a/n Σ rᵢ² = constant − 2 correlation·w + spectrum·w²`, for orthogonal features."""

    constant: float
    correlation: Array
    spectrum: Array

    def value(self, weights: Array) -> float:
        return max(float(self.constant + weights @ (self.spectrum * weights - 2 * self.correlation)), 0.0)


class SolverResult(NamedTuple):
    primal: Primal
    dual: Dual
    steps: int


@dataclass(frozen=True, eq=False)
class Problem:
    """Without `mean`, `y` holds fixed residuals. With it and `a > 0`, its columns must be orthogonal."""

    band: Features
    y: Array
    b: float
    lambda1: float = 1.0
    lambda2: float = 1.0
    cap: float = np.inf
    mean: Features | None = None
    norm_bound: float = 0.0
    a: float = 0.0
    wider_fit: FitTerm | None = None  # the first term, if it has more runs than the constraints

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def joint(self) -> bool:
        return self.mean is not None and self.norm_bound > 0

    @cached_property
    def psi(self) -> Array:
        return np.empty((self.size, 0)) if self.mean is None else self.mean.values

    @cached_property
    def linear_cost(self) -> Array:
        """`D = b/n Φ'Φ + λ₁I`, so that the terms linear in A are `tr(DA)`."""
        cost = self.b / self.size * self.band.gram
        cost.flat[:: len(cost) + 1] += self.lambda1
        return cost

    @cached_property
    def fit_term(self) -> FitTerm:
        if self.wider_fit is not None:
            return self.wider_fit
        weight, zeros = self.a / self.size, np.zeros(self.psi.shape[1])
        if not weight:
            return FitTerm(0.0, zeros, zeros)
        spectrum = np.einsum("ij,ij->j", self.psi, self.psi)
        return FitTerm(weight * float(self.y @ self.y), weight * (self.y @ self.psi), weight * spectrum)

    def constrained_on(self, rows: Indices, band: Features) -> Problem:
        """Keep the mean's fit to all the runs, but ask the band to hold only these."""
        mean = None if self.mean is None else self.mean.rows(rows)
        return replace(self, band=band, y=self.y[rows], mean=mean, wider_fit=self.fit_term)

    def width_cost(self, squared_width: float) -> float:
        """Return the rough cost of a constant band."""
        return (self.a + self.b + self.lambda1) * squared_width + self.lambda2 * squared_width**2

    def gap(self, upper: float, lower: float) -> float:
        """Return the duality gap: relative, with an absolute part since a noise-free optimum can be 0."""
        negligible = self.width_cost(_NEGLIGIBLE_SHARE * float(np.mean(self.y**2))) if self.joint else 0.0
        return max(upper - lower, 0.0) / max(upper + negligible, 1e-300)

    def within_norm(self, weights: Array) -> Array:
        norm = weights @ weights
        return weights * np.sqrt(self.norm_bound / norm) if norm > self.norm_bound else weights

    def squares(self, factor: Array, weights: Array) -> tuple[Array, Array]:
        """Return f and r² at the runs."""
        roots = self.band.values @ factor
        return np.vecdot(roots, roots), (self.y - self.psi @ weights) ** 2

    def feasible(self, factor: Array, weights: Array, max_patches: float = np.inf) -> Primal:
        weights = self.within_norm(weights)
        return self.made_feasible(factor, weights, *self.squares(factor, weights), max_patches)

    def made_feasible(self, factor: Array, weights: Array, f: Array, r2: Array, max_patches: float) -> Primal:
        """Pay for each violated constraint or, if they are hard, meet them the cheaper of two ways.

        One scales A up. The other adds the patch `(rᵢ² − fᵢ) φᵢφᵢ'/|φᵢ|⁴` for each, if they are `max_patches` at most.
        """
        excess = np.maximum(r2 - f, 0)

        def point(root: Array, total_width: float, penalty: float = 0.0) -> Primal:
            overlap = root.T @ root
            band = self.b / self.size * total_width + self.lambda1 * overlap.trace() + self.lambda2 * (overlap**2).sum()
            return Primal(float(self.fit_term.value(weights) + band + penalty), root, weights)

        if np.isfinite(self.cap):
            return point(factor, f.sum(), self.cap * excess.sum())
        over = np.flatnonzero(excess)
        growth = 1 + np.max(excess / np.maximum(f, 1e-40 * r2.max() + 1e-300))
        scaled = point(factor * np.sqrt(growth), growth * f.sum()) if growth < 1e30 else None
        if scaled is not None and not 0 < len(over) <= max_patches:
            return scaled
        patches = self.band.values[over].T * (np.sqrt(excess[over]) / self.band.norms[over])
        patched = point(np.hstack([factor, patches]), f.sum() + ((self.band.values @ patches) ** 2).sum())
        return patched if scaled is None or patched.value < scaled.value else scaled

    def residual_bound(self, gamma: Array, weights: Array) -> float:
        """Bound `min Σ (Γᵢ + a/n) rᵢ²` over `|w|² ≤ s` from below by its tangent at `weights`, whatever they are."""
        support = np.flatnonzero(gamma)
        gamma, psi = gamma[support], self.psi[support]
        residuals = self.y[support] - psi @ weights
        slope = (gamma * residuals) @ psi + self.fit_term.correlation - self.fit_term.spectrum * weights
        value = gamma @ residuals**2 + self.fit_term.value(weights)
        return float(value + 2 * (slope @ weights - np.sqrt(self.norm_bound * (slope @ slope))))

    def dual_matrix(self, gamma: Array) -> Array:
        """Return the whole of B."""
        rows = self.band.values[gamma > 0] * np.sqrt(gamma[gamma > 0])[:, None]
        return rows.T @ rows - self.linear_cost

    def no_bound(self) -> Dual:
        return Dual(0.0, np.zeros(self.size), 0.0)
