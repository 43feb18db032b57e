"""Factors of covariance matrices."""

import numpy as np
from scipy.linalg import blas, lapack

from .arrays import Array

_BLOCK = 100  # past this size OpenBLAS inverts a triangle more slowly than it multiplies its halves


def inverse_root(matrix: Array) -> Array:
    """Return `L⁻¹` with `LL' = matrix`, in Fortran order and in the memory of the symmetric, C-ordered `matrix`."""
    root, failed = lapack.dpotrf(matrix.T, 1, 1, 1)  # lower, cleaned, in place: keywords cost a tenth of a small one
    if failed:
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")
    return _inverted(root)


def _inverted(root: Array) -> Array:
    """The inverse of `[[A, 0], [B, C]]` is `[[A⁻¹, 0], [−C⁻¹BA⁻¹, C⁻¹]]`."""
    if len(root) <= _BLOCK:
        return lapack.dtrtri(root, 1, 0, 1)[0]
    half = len(root) // 2
    root[:half, :half], root[half:, half:] = first, last = _inverted(root[:half, :half]), _inverted(root[half:, half:])
    right = blas.dtrmm(-1.0, first, root[half:, :half], side=1, lower=1)
    root[half:, :half] = blas.dtrmm(1.0, last, right, lower=1, overwrite_b=1)
    return root
