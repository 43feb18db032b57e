"""How a table lays its runs out: a row for each run, with scalar outputs or a column for each node of a curve (wide),
or a row for each run and time (long).
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from uqbands.data.repeats import first_rows, in_order_seen
from uqbands.data.table import Names, Table
from uqbands.numerics.arrays import Array
from uqbands.tables.reader import TableFile

_NUMBERED = re.compile(r"(.*?)[ _=]?(-?\d+\.?\d*(?:e[+-]?\d+)?)\D*", re.IGNORECASE)


def curve_frame(times: Array, values: Array, axis: str, names: Names) -> Any:
    import pandas as pd

    return pd.DataFrame(values, pd.Index(times, name=axis), list(names))


class ReadRuns(NamedTuple):
    x: Table
    y: Any  # a table of scalar outputs, (runs, nodes, components), or a list of runs with their own times or files
    errors: Any
    train_only: Array | None
    times: Table | None
    ids: Array | None  # of a study's proposals
    are_chosen: bool  # by a study, and so no random sample
    simulators: Names = ()  # those that made the runs, if `uqbands run` wrote the table
    names: Names = ()  # of the outputs, or of a curve's components
    categorical: Sequence[int] = ()
    derivatives: Any = None  # the groups of their columns, and those as they were read
    gradients: Array | None = None

    def with_own_times(self) -> ReadRuns:
        """Give each curve of an array its times."""
        if self.times is None:
            return self
        times, axis = self.times.values[:, 0], self.times.names_or("t")[0]
        return self._replace(y=[curve_frame(times, values, axis, self.names) for values in self.y], times=None)

    def declared(self, design: str) -> str:
        return "adaptive" if self.are_chosen and design == "auto" else design


def named_range(table: TableFile, typed: str) -> Names:
    """Return the columns from FIRST to LAST, or none if this is no FIRST:LAST."""
    match [table.find(end) for end in typed.split(":")]:
        case [int(first), int(last)]:
            return table.names[first : last + 1]
    return ()


def columns_like(table: TableFile, typed: str) -> Names:
    """Return those of a range, FIRST:LAST, or else of a pattern."""
    matching = tuple(name for name in table.names if fnmatchcase(name.casefold(), typed.casefold()))
    return named_range(table, typed) or matching


def node_columns(table: TableFile, typed: str) -> Names:
    if len(names := columns_like(table, typed)) < 2:
        raise ValueError(
            f"--field {typed!r} matches {len(names)} column(s): give FIRST:LAST, or a pattern such as 'T_*'"
        )
    return names


def _times_in(names: Names) -> tuple[str, Array | None]:
    """Return the field's name, and the numbers in its columns' names if they can be times."""
    matches = [_NUMBERED.fullmatch(name) for name in names]
    stems, times = {hit[1] for hit in matches if hit}, np.array([float(hit[2]) for hit in matches if hit])
    if len(stems) != 1 or len(set(times)) < len(names):
        return "field", None
    has_hyphens = (times <= 0).all() and (np.diff(times) < 0).all()  # as in T-1, T-2
    return re.sub(r"\s*[(\[@][^)\]]*$", "", stems.pop()) or "field", -times if has_hyphens else times


def _from_wide(runs: ReadRuns, nodes: list[Names]) -> ReadRuns:
    stems, times = zip(*map(_times_in, nodes), strict=True)
    if len(set(map(len, nodes))) > 1 or not all(np.array_equal(other, times[0]) for other in times):
        raise ValueError("each --field must have the same nodes")

    def by_node(table: Table) -> Array:
        """Columns come component by component. Standard errors may have one for each, or one for all."""
        count = len(nodes) if table.values.shape[1] % len(nodes) == 0 else 1
        return table.values.reshape(len(table), count, -1).transpose(0, 2, 1)

    return runs._replace(
        y=by_node(runs.y),
        errors=None if runs.errors is None else by_node(runs.errors),
        names=stems if len(set(stems)) == len(stems) else tuple(f"{stem}{place}" for place, stem in enumerate(stems)),
        times=None if times[0] is None else Table(times[0][:, None], ("t",), "the times"),
    )


def _from_long(runs: ReadRuns, times: Table) -> ReadRuns:
    """A run is a label of --group or, without one, a set of rows with equal inputs."""
    x, times = runs.x, times.finite()
    inputs = np.column_stack([x.texts[at].places if at in x.texts else column for at, column in enumerate(x.values.T)])
    points = np.unique(np.nan_to_num(inputs, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
    numbers = in_order_seen(points if x.groups is None else x.groups)
    first, (grid, nodes) = first_rows(numbers), np.unique(times.values[:, 0], return_inverse=True)
    if (varying := points != points[first][numbers]).any():
        raise ValueError(f"an input changes within a run, in {x.name_rows(varying)}: leave it out with --inputs")
    if np.median(counts := np.bincount(numbers)) < 2:
        raise ValueError(
            f"the run in {x.name_rows(counts[numbers] < 2)} has one time only: name the inputs with --inputs, or the "
            "runs with --group"
        )
    cells = numbers * len(grid) + nodes
    again = ~np.isin(np.arange(len(x)), first_rows(cells))
    # A solver writes a time twice in a row where it restarts. More than that is two runs taken for one.
    if (again[1:] & (np.diff(cells) != 0)).any() or (2 * np.bincount(numbers, again) >= counts).any():
        raise ValueError(f"a run has the same time twice, in {x.name_rows(again)}: name the runs with --group")
    for place, name in enumerate(x.names_or("X") if x.groups is None and len(first) > 2 else ()):
        steps = np.diff(np.sort(inputs[first, place]))
        if (steps.all() if place in x.texts else (steps == 1).all()) and len(x.names_or("X")) > 1:
            raise ValueError(f"column {name!r} seems to label the runs: name it in --group")
    order, shape = np.argsort(cells, kind="stable"), (len(first), len(grid), -1)
    train_only = (
        None if runs.train_only is None else np.maximum.reduceat(runs.train_only[order], np.cumsum(counts) - counts)
    )
    ids, axis = None if runs.ids is None else runs.ids[first], times.names_or("t")[0]
    by_run = runs._replace(x=replace(x.rows(first), groups=None), train_only=train_only, ids=ids)
    if not again.any() and (counts == len(grid)).all():
        y, errors = (None if table is None else table.values[order].reshape(shape) for table in (runs.y, runs.errors))
        return by_run._replace(y=y, errors=errors, times=Table(grid[:, None], times.names, "the times"))
    if runs.errors is not None:
        raise ValueError("standard errors cannot be interpolated, so --standard-errors needs runs with the same times")
    rows = np.split(order, np.cumsum(counts)[:-1])
    curves = [curve_frame(times.values[own, 0], runs.y.values[own], axis, runs.names) for own in rows]
    return by_run._replace(y=curves, times=None)


def laid_out(runs: ReadRuns, nodes: list[Names]) -> ReadRuns:
    """Gather a long table's rows into curves or, given each component's `nodes`, a wide table's columns."""
    runs = runs._replace(names=runs.y.names_or("Y"))
    return _from_long(runs, runs.times) if runs.times is not None else _from_wide(runs, nodes) if nodes else runs
