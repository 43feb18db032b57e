"""Tables of curves: wide, with a column a node, or long, with a row for each run and time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from uqbands.data.design import Design
from uqbands.data.repeats import first_rows, in_order_seen
from uqbands.data.table import Names, Table
from uqbands.fields.curves import Curves
from uqbands.numerics.arrays import Array

from .runs import ReadRuns, Source
from .tables.reader import TableFile

_NUMBERED = re.compile(r"(.*?)[ _=]?(-?\d+\.?\d*(?:e[+-]?\d+)?)\D*", re.IGNORECASE)
MOST_LONG_ROWS = 20_000_000


class FieldRuns(NamedTuple):
    x: Table
    y: Array  # (runs, nodes, components)
    times: Table | None
    names: Names
    categorical: list[int]


def _node_columns(table: TableFile, typed: str) -> Names:
    ends = [table.find(end) for end in typed.split(":")]
    if len(ends) == 2 and ends[0] is not None and ends[1] is not None:
        names = table.names[ends[0] : ends[1] + 1]
    else:
        names = tuple(name for name in table.names if fnmatchcase(name.casefold(), typed.casefold()))
    if len(names) < 2:
        raise ValueError(
            f"--field {typed!r} matches {len(names)} column(s): give FIRST:LAST, or a pattern such as 'T_*'"
        )
    return names


def _times_in(names: Names) -> tuple[str, Array | None]:
    """Return the field's name, and the numbers in its columns' names if they can be times."""
    matches = [_NUMBERED.fullmatch(name) for name in names]
    stems, times = {own[1] for own in matches if own}, np.array([float(own[2]) for own in matches if own])
    if len(stems) != 1 or len(set(times)) < len(names):
        return "field", None
    has_hyphens = (times <= 0).all() and (np.diff(times) < 0).all()  # as in T-1, T-2
    return re.sub(r"\s*[(\[@][^)\]]*$", "", stems.pop()) or "field", -times if has_hyphens else times


def _from_wide(runs: ReadRuns, nodes: list[Names]) -> FieldRuns:
    stems, times = zip(*map(_times_in, nodes), strict=True)
    if len(set(map(len, nodes))) > 1 or not all(np.array_equal(own, times[0]) for own in times):
        raise ValueError("each --field must have the same nodes")
    y = runs.y.values.reshape(len(runs.y), len(nodes), -1).transpose(0, 2, 1)
    names = stems if len(set(stems)) == len(stems) else tuple(f"{stem}{place}" for place, stem in enumerate(stems))
    return FieldRuns(
        runs.x, y, None if times[0] is None else Table(times[0][:, None], ("t",), "the times"), names, runs.categorical
    )


def _from_long(runs: ReadRuns, times: Table) -> FieldRuns:
    """A run is a label of --group or, without one, a set of rows with equal inputs."""
    x, times = runs.x, times.finite()
    inputs = np.column_stack(
        [x.words[own].places if own in x.words else column for own, column in enumerate(x.values.T)]
    )
    points = np.unique(np.nan_to_num(inputs, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
    numbers = in_order_seen(points if x.groups is None else x.groups)
    first, (grid, nodes) = first_rows(numbers), np.unique(times.values[:, 0], return_inverse=True)
    if (varying := points != points[first][numbers]).any():
        raise ValueError(f"an input changes within a run, in {x.name_rows(varying)}: leave it out with --inputs")
    if (counts := np.bincount(numbers)).min() < 2:
        raise ValueError(
            f"the run in {x.name_rows(counts[numbers] < 2)} has one time only: name the inputs with --inputs, or the "
            "runs with --group"
        )
    cells = numbers * len(grid) + nodes
    if (again := ~np.isin(np.arange(len(x)), first_rows(cells))).any():
        raise ValueError(f"a run has the same time twice, in {x.name_rows(again)}: name the runs with --group")
    if (short := counts < len(grid)).any():
        raise ValueError(
            f"the curves have unequal times: the table has {len(grid):,}, and the run that starts in line "
            f"{x.row_numbers()[first[short][0]]} has {counts[short][0]:,}. Interpolate them onto one grid"
        )
    for place, name in enumerate(x.names_or("X") if x.groups is None and len(first) > 2 else ()):
        steps = np.diff(np.sort(inputs[first, place]))
        if (steps.all() if place in x.words else (steps == 1).all()) and len(x.names_or("X")) > 1:
            raise ValueError(f"column {name!r} seems to label the runs: name it in --group")
    y = runs.y.values[np.argsort(cells)].reshape(len(first), len(grid), -1)
    grid_table = Table(grid[:, None], times.names, "the times")
    return FieldRuns(replace(x.rows(first), groups=None), y, grid_table, runs.y.names_or("Y"), runs.categorical)


@dataclass(frozen=True)
class Layout:
    """`fields` are a wide table's ranges or patterns of columns, and `time` is a long table's column."""

    fields: Sequence[str]
    time: str | None

    def __post_init__(self) -> None:
        if self.fields and self.time is not None:
            raise ValueError("give --field for a wide table or --time for a long one, not both")

    def __bool__(self) -> bool:
        return bool(self.fields) or self.time is not None

    def _nodes(self, source: Source) -> list[Names]:
        with source.opened() as table:
            return [_node_columns(table, typed) for typed in self.fields]

    def _long(self, runs: ReadRuns) -> FieldRuns:
        assert runs.beside is not None
        return _from_long(runs, replace(runs.beside, names=(str(self.time),)))

    def runs(
        self,
        source: Source,
        inputs: Sequence[str] | None,
        outputs: Sequence[str] | None,
        categorical: Sequence[str] | None,
    ) -> FieldRuns:
        if self.time is not None:
            return self._long(replace(source, time=self.time).runs(inputs, outputs, categorical, MOST_LONG_ROWS))
        if outputs:
            raise ValueError("--field names the outputs of a wide table: leave --output out")
        nodes = self._nodes(source)
        return _from_wide(source.runs(inputs, [name for own in nodes for name in own], categorical), nodes)

    def like(self, source: Source, design: Design, curves: Curves) -> FieldRuns:
        labels = [column.labels for column in design.inputs]
        if self.time is not None:
            found = self._long(replace(source, time=self.time).matching(design.input_names, curves.components, labels))
        elif nodes := self._nodes(source):
            found = _from_wide(source.matching(design.input_names, sum(nodes, ()), labels), nodes)
        else:
            raise ValueError(
                "this is a band on a field: name its columns with --field, or a long table's times with --time"
            )
        if found.times is not None and curves.vertices.shape[1] == 1 and not curves.lie_at(found.times.values):
            raise ValueError(f"{source.path} has other times than the band's {len(curves.vertices):,}")
        return found
