"""The runs' curves or fields, and the mesh that they lie on.

A cell is one component at one node. A design knows each run by the number of its curve, which stands for its output.
"""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from uqbands.data.crash_codes import CrashCodes
from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.repeats import first_rows, in_order_seen
from uqbands.data.table import Names, Table, listed
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask

CRASHED = -1.0  # the number of a curve that holds a crash code
MOST_CELLS = 2_000_000  # of one field
MOST_VALUES = 250_000_000  # of all the runs, or of all the points asked for: 2 GB


@dataclass(frozen=True, eq=False)
class Curves:
    values: Array  # (distinct curves, nodes · components)
    components: Names
    limits: Array  # (2, components)
    vertices: Array  # (nodes, dimension)
    simplices: Indices
    weights: Array  # of each node in an integral
    axes: Names
    crash_codes: CrashCodes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.vertices), len(self.components)

    def lie_at(self, vertices: Array) -> bool:
        return same_nodes(self.vertices, vertices)

    def of_runs(self, numbers: Array) -> Array:
        """Return (runs, nodes, components)."""
        return self.values[numbers.astype(np.intp)].reshape(len(numbers), *self.shape)


def same_nodes(one: Array, other: Array) -> bool:
    """Tell whether two meshes have the same nodes, in order and but for rounding."""
    return one.shape == other.shape and np.allclose(other, one, 0, 1e-6 * np.ptp(one, axis=0).max())


def check_size(runs: int, cells: int, what: str = "runs") -> None:
    if cells > MOST_CELLS:
        raise ValueError(f"a field may have {MOST_CELLS:,} values (nodes × components), and has {cells:,}: coarsen it")
    if runs * cells > MOST_VALUES:
        raise ValueError(
            f"{runs:,} {what} of {cells:,} values each are past the limit of {MOST_VALUES:,} values: take fewer at a "
            "time"
        )


def numbered(values: Array, inputs: Table, drop_failed: bool, coded: Mask) -> tuple[Array, Table]:
    """From (runs, nodes, components), return the distinct curves, and each run's number, NaN or `CRASHED`."""
    missing = np.logical_not((np.abs(values) <= LARGEST_VALUE).all(axis=2))
    if (failed := np.asarray(missing.any(axis=1)) & ~coded).any() and not drop_failed:
        raise ValueError(
            f"the curves have missing, NaN or infinite values in {inputs.name_rows(failed)}, the first at node(s) "
            f"{listed(np.flatnonzero(missing[failed.argmax()]), 5)}. To leave such runs out, use "
            + option("drop_failed=True")
        )
    failed |= coded
    curves, numbers = values.reshape(len(values), -1)[~failed], np.where(coded, CRASHED, np.nan)
    distinct = in_order_seen(np.array([blake2b(curve + 0.0, digest_size=16).hexdigest() for curve in curves]))
    numbers[~failed] = distinct
    kept = first_rows(distinct)
    return curves if len(kept) == len(curves) else curves[kept], Table(numbers[:, None], ("field",), "Y", inputs.lines)


def check_limits(values: Array, limits: Array, names: Names, inputs: Table, coded: Mask) -> None:
    beyond = ((values < limits[0]) | (values > limits[1])).any(axis=1) & (
        np.isfinite(values).all(axis=(1, 2)) & ~coded
    )[:, None]
    for place in np.flatnonzero(beyond.any(axis=0)):
        raise ValueError(
            f"{names[place]!r} lies outside its limits [{limits[0, place]:g}, {limits[1, place]:g}] in "
            f"{inputs.name_rows(beyond[:, place])}: clip it if that is rounding or noise"
        )
