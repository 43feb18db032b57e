"""What the user knows of the outputs: their standard errors, and their physical limits."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array, Mask

from .table import Names, Table, as_table, check_same_order, order_of, position

LARGEST_VALUE = 1e100  # squares must stay finite


def errors_of(given: Any, runs: Table, names: Names, needed: Mask | bool = True) -> Array:
    """Return (runs, outputs), or no column for None. One number, or one column, stands for all."""
    if given is None:
        return np.empty((len(runs), 0))
    table = as_table(np.full(len(runs), given) if isinstance(given, Real) else given, "standard_errors")
    if len(runs) == 1 and table.values.shape == (len(names), 1):
        table = as_table(table.values.T, table.label)
    if len(table) != len(runs) or table.values.shape[1] not in (1, len(names)):
        raise ValueError(
            f"standard_errors must have the shape ({len(runs)},) or {len(runs), len(names)}; got {table.values.shape}"
        )
    check_same_order(runs, table.index, table.label)
    values = table.values
    if values.shape[1] > 1:
        values = values[:, np.argsort(order_of(table.names or (), names, table.label))]
    if (bad := np.where(needed, ~((values >= 0) & (values <= LARGEST_VALUE)).all(axis=1), False)).any():
        raise ValueError(f"a standard error must be a finite number, zero or more, but is not in {runs.name_rows(bad)}")
    return np.broadcast_to(values, (len(runs), len(names))).copy()


def limits_of(given: Any, names: Names) -> Array:
    """Return (2, outputs), infinite where there is no limit."""
    limits = np.tile([[-np.inf], [np.inf]], len(names))
    pairs = given if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(range(len(names)), given)
    for output, pair in pairs.items():
        ends = list(pair) if hasattr(pair, "__len__") else []
        if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
            ends = [sign * np.inf if end is None else float(end) for sign, end in zip((-1, 1), ends, strict=True)]
            if ends[0] < ends[1]:
                limits[:, position(output, names)] = ends
                continue
        raise ValueError(
            f"limits must be (low, high) with low under high, either of which may be None, or a dict of these by "
            f"output; got {pair!r}"
        )
    return limits


def check_limits(outputs: Table, names: Names, limits: Array, succeeded: Mask) -> None:
    beyond = succeeded[:, None] & ((outputs.values < limits[0]) | (outputs.values > limits[1]))
    for place in np.flatnonzero(beyond.any(axis=0)):
        raise ValueError(
            f"{names[place]!r} lies outside its limits [{limits[0, place]:g}, {limits[1, place]:g}] in "
            f"{outputs.name_rows(beyond[:, place])}, such as {outputs.values[beyond[:, place], place][0]:.12g}: "
            "clip it if that is rounding or noise, and write NaN if it marks a failed run"
        )
