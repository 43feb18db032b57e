"""Passes over a block of the runs' fields. A large field makes them again for each fold, at each prediction."""

from collections.abc import Iterator

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.compiled import compiled
from uqbands.numerics.lanes import HEIGHT, WIDTH, load, padded, store
from uqbands.numerics.linear import products

_CELLS_AT_ONCE = 2000  # rows a power of two apart would compete for the same lines of the cache


def cell_blocks(cells: int, components: int) -> Iterator[slice]:
    """Each has whole nodes."""
    size = max(_CELLS_AT_ONCE // components, 1) * components
    return (slice(start, start + size) for start in range(0, cells, size))


def _whole(values: Array) -> Array:
    return padded(values) if values.shape[-1] % WIDTH else np.ascontiguousarray(values, float)


def centred(fields: Array, scales: Array) -> tuple[Array, Array, Array]:
    """Return fields less their mean and in each component's unit, then that mean and those units. It may overwrite."""
    values, units = _whole(fields), np.tile(scales, fields.shape[1] // len(scales))
    _centre(values, _whole(1 / units), centre := np.empty(values.shape[1]))
    return values[:, : len(units)], centre[: len(units)], units


@compiled
def _centre(values: Array, factors: Array, centre: Array) -> None:
    for j in range(0, len(centre), WIDTH):
        first, sums = load(values, (0, j)), 0.0
        for i in range(1, len(values)):
            sums += load(values, (i, j)) - first
        mean = first + sums / len(values)  # exact at a constant node
        store(centre, j, mean)
        for i in range(len(values)):
            store(values, (i, j), (load(values, (i, j)) - mean) * load(factors, j))


def projected(values: Array, projection: Array, coefficients: Array) -> tuple[Array, Array]:
    """Return the modes `projection @ values`, and the squares of `values − coefficients @ modes`."""
    to_modes, from_modes, whole = padded(projection.T), padded(coefficients.T), _whole(values)
    modes, squares = (np.empty((matrix.shape[1], whole.shape[1])) for matrix in (to_modes, from_modes))
    _project(whole, to_modes, from_modes, modes, squares)
    return modes[: len(projection), : values.shape[1]], squares[: len(values), : values.shape[1]]


@compiled
def _project(values: Array, to_modes: Array, from_modes: Array, modes: Array, squares: Array) -> None:
    for j in range(0, values.shape[1], WIDTH):
        for mode in range(0, len(from_modes), HEIGHT):
            store(modes, (mode, j), products(to_modes, mode, values, j, len(to_modes)))
        for i in range(0, len(values), HEIGHT):
            store(squares, (i, j), products(from_modes, i, modes, j, len(from_modes)))
        for i in range(len(values)):
            residual = load(values, (i, j)) - load(squares, (i, j))
            store(squares, (i, j), residual * residual)
