"""A design: the user's runs, checked, named and grouped."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.scaling import varies
from uqbands.protocols import Runs
from uqbands.storable import storable

from .table import Names, Table, as_table

LIMITS = {"runs": 200_000, "inputs": 200, "outputs": 5000}
LARGEST_VALUE = 1e100  # squares and fourth powers must stay finite
SAME = 1e-9  # values this close, as a share of their range, are equal
DOMAIN_MARGIN = 0.25  # of each input's range


def _spans(values: Array) -> Array:
    return np.where(varies(values), np.ptp(values, axis=0), np.maximum(np.abs(values[0]), 1e-100))


def group_equal_rows(x: Array) -> Indices:
    """Number the groups of equal rows in order of first appearance."""
    # Merging within half-width cells first keeps the pairs few, however many rows coincide.
    cells, labels = np.unique(np.round((x - x.min(axis=0)) / _spans(x) / (SAME / 2)), axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(2, p=np.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells), len(cells)))
    components = connected_components(links, directed=False)[1][labels.ravel()]
    first = np.unique(components, return_index=True)[1]
    return np.argsort(np.argsort(first))[components]


def one_of_each(groups: Indices, seed: int) -> Indices:
    """Draw one row from each group. The first will not do: a table may be sorted by its output."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def seen_rows(known: Array, rows: Array) -> Mask:
    """Mark the `rows` that are also rows of `known`."""
    origin, spans = known.min(axis=0), _spans(known)
    seen, tree = np.asarray(np.isfinite(rows).all(axis=1)), KDTree((known - origin) / spans)
    seen[seen] = tree.query((rows[seen] - origin) / spans, p=np.inf, distance_upper_bound=SAME)[0] <= SAME
    return seen


def refuse_seen(known: Array, inputs: Table, outputs: Table, role: str) -> None:
    """Raise if some of these runs are rows of `known`, which holds inputs and, if wide enough, outputs."""
    seen = seen_rows(known, np.hstack([inputs.values, outputs.values])[:, : known.shape[1]])
    if seen.any():
        raise ValueError(
            f"the model was fitted on {seen.sum()} of the {role} runs, which would flatter it: "
            f"remove {inputs.name_rows(seen)}"
        )


def paired_tables(inputs: Table, outputs: Table, drop_failed: bool) -> Mask:
    """Check two tables of runs against each other, and mark the runs that succeeded."""
    if len(inputs) != len(outputs):
        raise ValueError(f"{inputs.label} has {len(inputs)} rows but {outputs.label} has {len(outputs)}")
    if not inputs.values.size or not outputs.values.size:
        raise ValueError(f"{(outputs if inputs.values.size else inputs).label} is empty")
    if not drop_failed:
        option = "drop_failed=True" if inputs.lines is None else "--drop-failed"
        for table in (inputs, outputs):
            table.finite(f". To leave failed runs out, use {option}")
    succeeded = ~(inputs.failed() | outputs.failed())
    if not succeeded.any():
        raise ValueError("every run has a missing, NaN or infinite value")
    for table in (inputs, outputs):
        if (huge := succeeded & (np.abs(table.values) > LARGEST_VALUE).any(axis=1)).any():
            raise ValueError(
                f"{table.label} has values beyond {LARGEST_VALUE:g} in {table.name_rows(huge)}: "
                "if they mark failed runs, write NaN there"
            )
    return succeeded


@storable("design")
@dataclass(frozen=True, eq=False)
class Design:
    """`rows` holds the user's number for each run; `failed` and `repeated`, those of the rows left out.

    `mean_runs` are the rows (x, y) that the user's own metamodel was trained on, where they are known.
    """

    x: Array
    y: Array
    input_names: Names
    output_names: Names
    groups: Indices
    train_only: Mask
    rows: Indices
    failed: Indices
    repeated: Indices
    mean_runs: Array | None = None

    @classmethod
    def build(cls, inputs: Table, outputs: Table, drop_failed: bool = False, train_only: Any = None) -> Self:
        sizes = {"runs": len(inputs), "inputs": inputs.values.shape[1], "outputs": outputs.values.shape[1]}
        for what, size in sizes.items():
            if size > LIMITS[what]:
                raise ValueError(f"uqbands takes at most {LIMITS[what]:,} {what}, and got {size:,}")
        succeeded = paired_tables(inputs, outputs, drop_failed)
        x, y, numbers = inputs.values[succeeded], outputs.values[succeeded], inputs.row_numbers()
        groups = group_equal_rows(x)
        first = np.unique(groups, return_index=True)[1][groups]

        # A group that only repeats one run says no more than that run.
        differs = (np.abs(y - y[first]) > SAME * _spans(y)).any(axis=1)
        kept = (first == np.arange(len(x))) | (np.bincount(groups, differs) > 0)[groups]
        chosen = np.bincount(groups, _marked(train_only, len(inputs))[succeeded]) > 0
        names = inputs.names_or("X"), outputs.names_or("Y")
        numbering = numbers[succeeded][kept], numbers[~succeeded], numbers[succeeded][~kept]
        return cls(x[kept], y[kept], *names, groups[kept], chosen[groups[kept]], *numbering)

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def runs(self, output: int) -> Runs:
        return Runs(self.x, self.y[:, output].copy(), self.groups)

    def subset(self, kept: Mask) -> Self:
        groups = np.unique(self.groups[kept], return_inverse=True)[1]
        return replace(
            self, groups=groups, **{name: getattr(self, name)[kept] for name in ("x", "y", "train_only", "rows")}
        )

    def points(self, data: Any, label: str = "the new points") -> Table:
        """Return the user's points with this design's columns."""
        count = len(self.input_names)
        if hasattr(data, "iloc") and set(self.input_names) < set(data.keys()):
            data = data.filter(self.input_names)  # the other columns need not be numbers
        return as_table(data, label, count, copy=False).matched(self.input_names, count)

    def like(self, inputs: Any, outputs: Any, role: str) -> tuple[Table, Table]:
        """Return further runs with this design's columns."""
        count = len(self.output_names)
        points = self.points(as_table(inputs, f"the {role} inputs"))
        return points, as_table(outputs, f"the {role} outputs").matched(self.output_names, count)

    def refuse_known(self, inputs: Table, outputs: Table, role: str) -> None:
        """Raise if the model has seen some of these runs."""
        for known in (np.hstack([self.x, self.y]), self.mean_runs):
            if known is not None:
                refuse_seen(known, inputs, outputs, role)

    def extended(self, other: Self) -> Self:
        """Append another design's runs, as groups of their own."""
        fields = ("x", "y", "train_only", "rows", "failed", "repeated")
        joined: dict[str, Any] = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in fields}
        return replace(self, groups=np.concatenate([self.groups, other.groups + self.group_count]), **joined)

    def domain(self) -> tuple[Array, Array]:
        """Return the box outside which a point is an extrapolation."""
        margin = DOMAIN_MARGIN * np.ptp(self.x, axis=0) + SAME * _spans(self.x)
        return self.x.min(axis=0) - margin, self.x.max(axis=0) + margin

    def outside(self, x: Array) -> Mask:
        low, high = self.domain()
        return np.asarray(((x < low) | (x > high)).any(axis=1))


def _marked(rows: Any, count: int) -> Mask:
    given, marked = np.asarray([] if rows is None else list(rows)), np.zeros(count, bool)
    if given.dtype == bool and given.shape == (count,):
        return given
    if given.size and (given.dtype.kind not in "iu" or given.ndim != 1 or not 0 <= given.min() <= given.max() < count):
        raise ValueError(f"train_only must be {count} booleans, one a run, or row numbers from 0 to {count - 1}")
    marked[given.astype(int)] = True
    return marked
