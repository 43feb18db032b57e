"""Finite feature maps of the Matérn 5/2 kernel, and the functions built on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from uqbands.numerics.arrays import Array, Indices, Mask, cached_rows, evenly_spaced, in_blocks
from uqbands.numerics.kernels import matern52, pivoted_cholesky

EXACT_RUNS = 3000  # past it, landmarks come from a subsample and no n×n matrix is formed


@dataclass(frozen=True, eq=False)
class Expansion:
    """The functions `k(z, landmarks) @ coefficients` of points `z` already divided by the lengthscales."""

    landmarks: Array
    coefficients: Array

    def _columns(self, z: Array) -> Array:
        return matern52(z, self.landmarks) @ self.coefficients

    def __call__(self, z: Array) -> Array:
        return in_blocks(lambda block: self._columns(block).T, z, cached_rows(len(self.landmarks))).T

    def sum_of_squares(self, z: Array) -> Array:
        def block_sum(block: Array) -> Array:
            columns = self._columns(block)
            return np.vecdot(columns, columns)

        return in_blocks(block_sum, z, cached_rows(len(self.landmarks)))


@dataclass(frozen=True, eq=False)
class Features:
    """Rows `values` (n, p) whose inner products are the kernel's: `k(z, landmarks) · root⁻ᵀ · rotation`."""

    values: Array
    landmarks: Array
    root: Array | None
    rotation: Array | None = None

    @classmethod
    def build(cls, z: Array, tolerance: float = 1e-8, rank: int | None = None, orthogonal: bool = False) -> Self:
        """Factor the Gram matrix of `z` to within `tolerance`, or to `rank` columns (Nyström features)."""
        if orthogonal and rank is not None:
            features = cls.build(z, tolerance, rank)
            return features._rotated(np.linalg.eigh(features.gram)[1])
        if orthogonal:
            spectrum, vectors = np.linalg.eigh(matern52(z, z))
            lengths, vectors = np.sqrt(spectrum[spectrum > tolerance]), vectors[:, spectrum > tolerance]
            return cls(vectors * lengths, z, None, vectors / lengths)
        pool = len(z) if rank is None else min(len(z), EXACT_RUNS, 8 * rank)
        candidates = z[evenly_spaced(len(z), pool)]
        factor, order = pivoted_cholesky(matern52(candidates, candidates), tolerance, rank)
        landmarks, root = candidates[order[: factor.shape[1]]], factor[: factor.shape[1]]
        if pool == len(z):
            return cls(factor[np.argsort(order)], landmarks, root)
        whitening = solve_triangular(root, np.eye(len(root)), lower=True).T
        return cls(Expansion(landmarks, whitening)(z), landmarks, root)

    @cached_property
    def gram(self) -> Array:
        return self.values.T @ self.values

    @cached_property
    def norms(self) -> Array:
        """The squared norm of each row."""
        return np.maximum(np.vecdot(self.values, self.values), 1e-100)

    def rows(self, kept: Mask | Indices) -> Self:
        return replace(self, values=self.values[kept])

    def split(self, inside: Mask) -> tuple[Self, Self]:
        """Return the features of two sets of rows, rotated alike so that the first have orthogonal columns."""
        rotation = np.linalg.eigh(self.rows(inside).gram)[1]
        rotated = self._rotated(rotation)
        return rotated.rows(inside), rotated.rows(~inside)

    def _rotated(self, rotation: Array) -> Self:
        total = rotation if self.rotation is None else self.rotation @ rotation
        return replace(self, values=self.values @ rotation, rotation=total)

    def expansion(self, weights: Array) -> Expansion:
        """Return the functions `features(z) @ weights`, for any z."""
        if self.rotation is not None:
            weights = self.rotation @ weights
        if self.root is not None:
            weights = solve_triangular(self.root, weights, lower=True, trans="T")
        return Expansion(self.landmarks, weights)
