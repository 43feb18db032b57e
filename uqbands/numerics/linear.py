"""Factors of covariance matrices."""

import numpy as np
from scipy.linalg import blas, lapack

from .arrays import Array

_BLOCK = 100  # past this size OpenBLAS inverts a triangle more slowly than it multiplies its halves


def inverse_root(matrix: Array, scratch: Array | None = None) -> Array:
    """Return `L⁻¹` with `LL' = matrix`, in Fortran order and in the memory of the symmetric, C-ordered `matrix`.

    `scratch` has as many cells. A loop should pass one: Dask's workers map each large temporary afresh.
    """
    root, failed = lapack.dpotrf(matrix.T, 1, 1, 1)  # lower, cleaned, in place: keywords cost a tenth of a small one
    if failed:
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")
    return _inverted(root, np.empty(root.size) if scratch is None else scratch)


def copied_into(cells: Array, block: Array) -> Array:
    """Copy a matrix to the start of `cells`, in Fortran order."""
    copy = cells[: block.size].reshape(block.shape, order="F")
    copy[...] = block
    return copy


def _inverted(root: Array, scratch: Array) -> Array:
    """The inverse of `[[A, 0], [B, C]]` is `[[A⁻¹, 0], [−C⁻¹BA⁻¹, C⁻¹]]`."""
    if len(root) <= _BLOCK:
        return lapack.dtrtri(root, 1, 0, 1)[0]
    half = len(root) // 2
    first = copied_into(scratch, root[:half, :half])
    last = copied_into(scratch[first.size :], root[half:, half:])
    scratch = scratch[first.size + last.size :]
    first, last = _inverted(first, scratch), _inverted(last, scratch)
    root[:half, :half], root[half:, half:] = first, last
    right = blas.dtrmm(-1.0, first, copied_into(scratch, root[half:, :half]), side=1, lower=1, overwrite_b=1)
    root[half:, :half] = blas.dtrmm(1.0, last, right, lower=1, overwrite_b=1)
    return root
