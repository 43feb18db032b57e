"""A run's response, and its observation model: its cells, their standard errors and their physical limits.

A cell is one output at one node. Scalar outputs have no mesh, and so one cell each. A field lists its cells node by
node, and its outputs are its components. What differs from run to run is in `RunTable`, in arrays of (runs, cells).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

from .meshes import Mesh
from .options import check_choice, check_finite
from .table import Names, Table, as_table, check_same_order, chosen_output, order_of, position

LARGEST_VALUE = 1e100  # squares must stay finite
MAX_CELLS = 2_000_000  # of one field
MAX_VALUES = 250_000_000  # of all the runs, or of all the points asked for: 2 GB
_SAMPLED_CELLS = 256
_MIN_SCATTERED = 8  # so many runs scatter by under a tenth of their noise less than once in a million

Cells = int | slice | Indices  # picks cells of a response. A number picks one, and drops that axis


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
    def cell_names(self) -> Names:
        return (
            self.names
            if self.mesh is None
            else tuple(f"{name}[{node}]" for node in range(self.nodes) for name in self.names)
        )

    @cached_property
    def blocks(self) -> list[Cells]:
        """The cells that each model predicts: one for each scalar output, or the whole field."""
        return list(range(len(self.names))) if self.mesh is None else [slice(None)]

    def block_of(self, output: int) -> int:
        return output if self.mesh is None else 0

    def meant(self, choice: int | str | None, what: str = "component") -> int:
        """Return the place of the output that the user chose. A single curve is meant by default, beside its end."""
        is_alone = self.mesh is not None and self.mesh.has_end and len(self.names) == 2
        return chosen_output(0 if choice is None and is_alone else choice, self.names, what)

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

    def check_errors(self, y: Array, errors: Array) -> None:
        """Refuse standard errors that the runs contradict: noise that large would have scattered them."""
        if errors.shape[1] and len(y) >= _MIN_SCATTERED:
            scatter, stated = self.shaped(y.std(axis=0)).max(axis=0), self.shaped(errors.mean(axis=0)).mean(axis=0)
            for place in np.flatnonzero((scatter > 0) & (stated > 10 * scatter)):
                raise ValueError(
                    f"{self.names[place]!r} has a standard error of {stated[place]:.3g}, but its runs scatter by only "
                    f"{scatter[place]:.3g}: give each output its standard errors, in its own unit"
                )

    def errors_of(self, given: Any, runs: Table, needed: Mask | bool = True) -> Array:
        """Return (runs, cells), or no column for None. An axis that is missing, or has one value, stands for all."""
        if given is None:
            return np.empty((len(runs), 0))
        shape, label = (len(runs), self.nodes, len(self.names)), "standard_errors"
        whole = self.nodes if self.mesh is None else len(self.mesh.whole.vertices)
        by_node = shape[:1], (len(runs), whole), (whole,) * (len(runs) == 1)
        if self.mesh is not None and np.shape(given) in {shape[2:], shape[::2]} - set(by_node):  # by component
            columns = np.argsort(order_of(tuple(map(str, getattr(given, "columns", ()))), self.names, label))
            given = np.broadcast_to(np.asarray(given)[..., columns], shape[::2])[:, None]
        if isinstance(given, Real) or (self.mesh is not None and np.ndim(given) == 3):
            values = np.array(given, float, ndmin=3)
        else:  # a table's columns are a field's nodes, or else the outputs
            table = as_table(given, label, (shape[2] if self.mesh is None else whole) if len(runs) == 1 else 1)
            check_same_order(runs, table.index, label)
            values = table.values[:, None] if self.mesh is None else table.values[..., None]
            if values.shape[2] == shape[2] > 1:
                values = values[..., np.argsort(order_of(table.names or (), self.names, label))]
        values = values if self.mesh is None else self.mesh.without_masked(values)
        fits = all(size in (1, full) for size, full in zip(values.shape, shape, strict=True))
        if not fits or (len(values) != len(runs) and not isinstance(given, Real)):
            found = np.shape(given.values if isinstance(given, Table) else given)
            others = f" or {shape[::2]}" if self.mesh is None else f", {shape[:2]}, {shape[::2]} or {shape}"
            raise ValueError(f"{label} must have the shape {shape[:1]}{others}, or be one number; got {found}")
        cells = np.broadcast_to(values, shape).copy().reshape(len(runs), self.nodes * len(self.names))
        if (bad := needed & ~((cells >= 0) & (cells <= LARGEST_VALUE)).all(axis=1)).any():
            raise ValueError(f"a standard error must be finite, and zero or more, but is not in {runs.name_rows(bad)}")
        return cells


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldCells(Table):
    """The user's fields, with a column for each cell."""

    mesh: Mesh
    components: Names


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
