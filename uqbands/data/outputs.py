"""A run's response, and its observation model: its cells, their standard errors and their physical limits.

A cell is one output at one node. Scalar outputs have no mesh, and so one cell each. A field lists its cells node by
node, and its outputs are its components. What differs from run to run is in `RunTable`, in arrays of (runs, cells).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

from .options import check_choice, check_finite
from .table import Names, Table, as_table, check_same_order, order_of, position

LARGEST_VALUE = 1e100  # squares must stay finite
MAX_CELLS = 2_000_000  # of one field
MAX_VALUES = 250_000_000  # of all the runs, or of all the points asked for: 2 GB
_SAMPLED_CELLS = 256

Cells = int | slice | Indices  # picks cells of a response. A number picks one, and drops that axis


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Array  # (nodes, dimension)
    simplices: Indices
    weights: Array  # of each node in an integral
    axes: Names


def same_nodes(one: Array, other: Array) -> bool:
    """Tell whether two meshes have the same nodes, in order and but for rounding."""
    return one.shape == other.shape and np.allclose(other, one, 0, 1e-6 * np.ptp(one, axis=0).max())


@dataclass(frozen=True, eq=False)
class Response:
    names: Names
    limits: Array  # (2, outputs)
    mesh: Mesh | None = None

    @cached_property
    def nodes(self) -> int:
        return 1 if self.mesh is None else len(self.mesh.vertices)

    @cached_property
    def cell_limits(self) -> Array:
        return np.tile(self.limits, self.nodes)

    @cached_property
    def blocks(self) -> list[Cells]:
        """The cells that each model predicts: one for each scalar output, or the whole field."""
        return list(range(len(self.names))) if self.mesh is None else [slice(None)]

    def block_of(self, output: int) -> int:
        return output if self.mesh is None else 0

    def shaped(self, values: Array) -> Array:
        """Turn (..., cells) into (..., nodes, outputs)."""
        return values.reshape(*values.shape[:-1], self.nodes, len(self.names))

    def check_limits(self, outputs: Table, succeeded: Mask) -> None:
        values = self.shaped(outputs.values)
        beyond = succeeded[:, None, None] & ((values < self.limits[0]) | (values > self.limits[1]))
        for place in np.flatnonzero(beyond.any(axis=(0, 1))):
            (low, high), marked = self.limits[:, place], beyond[..., place]
            raise ValueError(
                f"{self.names[place]!r} lies outside its limits [{low:g}, {high:g}] in "
                f"{outputs.name_rows(marked.any(axis=1))}, such as {values[..., place][marked][0]:.12g}: "
                "clip it if that is rounding or noise, and write NaN if it marks a failed run"
            )

    def errors_of(self, given: Any, runs: Table, needed: Mask | bool = True) -> Array:
        """Return (runs, cells). A field's errors may be one number, or one for each run, node, component or cell."""
        if self.mesh is None or given is None or isinstance(given, Real):
            return errors_of(given, runs, self.names * self.nodes, needed)
        shape = len(runs), self.nodes, len(self.names)
        if isinstance(given, Table) or np.ndim(given) < 3:
            table = as_table(given, "standard_errors", self.nodes if len(runs) == 1 else 1)
            values = table.values[..., None]
        else:
            table, values = Table(np.empty(0), None, "standard_errors"), np.array(given, float)
        if values.ndim != 3 or any(size not in (1, full) for size, full in zip(values.shape, shape, strict=True)):
            raise ValueError(
                f"a field's standard_errors must be one number, or have the shape {shape[:1]}, {shape[:2]}, "
                f"{shape[0], 1, shape[2]} or {shape}; got {np.shape(getattr(given, 'values', given))}"
            )
        cells = np.broadcast_to(values, (len(values), *shape[1:])).reshape(len(values), -1)
        return errors_of(replace(table, values=cells, names=None), runs, self.names * self.nodes, needed)


def sampled_cells(nodes: int, outputs: int) -> Indices:
    """Return every cell of a few evenly spaced nodes, which stand for a large field in a statistic."""
    some = evenly_spaced(nodes, max(_SAMPLED_CELLS // outputs, 16))
    return (some[:, None] * outputs + np.arange(outputs)).ravel()


def check_field_size(count: int, cells: int, what: str = "runs") -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"a field may have {MAX_CELLS:,} values (nodes × components), and has {cells:,}: coarsen it")
    if count * cells > MAX_VALUES:
        raise ValueError(
            f"{count:,} {what} of {cells:,} values each are past the limit of {MAX_VALUES:,} values: take fewer at a "
            "time"
        )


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
    if values.shape[1] > 1 and table.names:
        values = values[:, np.argsort(order_of(table.names, names, table.label))]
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


def failing_sign(threshold: float, fails: str) -> int:
    """Check a failure criterion, and return 1 if an output fails above the threshold and −1 if below."""
    check_finite("threshold", threshold)
    check_choice("fails", fails, ("above", "below"))
    return 1 if fails == "above" else -1
