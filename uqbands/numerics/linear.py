"""Factors of covariance matrices, and products for compiled code."""

from typing import Any

import numpy as np

from .arrays import Array
from .blas import AS_IS, LEFT, LOWER, NON_UNIT, RIGHT, UPPER, laset, potrf, trmm, trtri
from .compiled import compiled, formula
from .lanes import WIDTH, load, load_column, total

_BLOCK = 20  # past this size OpenBLAS inverts a triangle more slowly than it multiplies its halves


@compiled
def invert_root(matrix: Array, size: int) -> bool:
    """Overwrite `matrix[:size, :size]` with L⁻ᵀ, where LL' is read from its upper triangle. Tell if it is definite.

    The inverse of `[[A, 0], [B, C]]` is `[[A⁻¹, 0], [−C⁻¹BA⁻¹, C⁻¹]]`, so blocks are joined two by two.
    """
    if potrf(LOWER, size, matrix):
        return False
    laset(UPPER, size - 1, size - 1, 0.0, 0.0, matrix[1:])
    for start in range(0, size, _BLOCK):
        trtri(LOWER, NON_UNIT, size - start if size - start < _BLOCK else _BLOCK, matrix[start:, start:])
    half = _BLOCK
    while half < size:
        for middle in range(half, size, 2 * half):
            start, rest = middle - half, size - middle if size - middle < half else half
            corner = matrix[start:, middle:]
            trmm(RIGHT, LOWER, AS_IS, NON_UNIT, rest, half, -1.0, matrix[start:, start:], corner)
            trmm(LEFT, LOWER, AS_IS, NON_UNIT, rest, half, 1.0, matrix[middle:, middle:], corner)
        half *= 2
    return True


@formula
def products(left: Array, i: int, right: Array, j: int, count: int) -> Any:
    """Return the tile of `left[:count].T @ right[:count]` at row i and column j.

    For thin matrices BLAS spends more on copying than on multiplying, and its rounding depends on their size.
    """
    sums = load_column(left, (0, i)) * load(right, (0, j))
    for k in range(1, count):
        sums += load_column(left, (k, i)) * load(right, (k, j))
    return sums


@formula
def dot(a: Array, b: Array) -> float:
    """The padding must be finite in both, and zero in one. `b` may be longer."""
    sums = 0.0
    for i in range(0, len(a), WIDTH):
        sums += load(a, i) * load(b, i)
    return total(sums)


def inverse_root(matrix: Array) -> Array:
    """Return `L⁻¹`, where `LL'` is the C-ordered `matrix`, in its memory."""
    if not invert_root(matrix, len(matrix)):
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")
    return matrix.T
