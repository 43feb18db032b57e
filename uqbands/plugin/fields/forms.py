"""The forms in which users give fields: a table on one mesh, or curves that each have their own times."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import openturns as ot

from uqbands.data.meshes import same_nodes
from uqbands.data.outputs import check_field_size
from uqbands.data.table import Names, Table, are_generated, as_table, check_same_order, index_of, listed, order_of
from uqbands.data.transients import Curve, check_times
from uqbands.numerics.arrays import Array


class Curves(NamedTuple):
    runs: list[Curve]
    names: Names  # of the components, or none
    axis: str

    @property
    def share_times(self) -> bool:
        first = self.runs[0].times[:, None]
        return bool(np.isfinite(first).all()) and all(same_nodes(first, run.times[:, None]) for run in self.runs)


def is_list(Y: Any) -> bool:
    return isinstance(Y, list | tuple) and any(run is not None for run in Y)


def nodes_of(run: Any) -> Array | None:
    """An `ot.Field` has a mesh. A pandas index holds times if it has fractions, or numbers and a name."""
    if isinstance(run, ot.Field):
        return np.array(run.getMesh().getVertices())
    if hasattr(run, "iloc") and run.index.dtype.kind in ("fiu" if run.index.name else "f"):
        return run.index.to_numpy(float)[:, None]
    return None


def _values_of(run: Any, place: int) -> Table:
    return as_table(run.getValues() if isinstance(run, ot.Field) else run, f"run {place}")


def curves_in(Y: Any) -> Curves | None:
    """Read a list of runs that each bring their times, if that is what `Y` is. A run that is None has failed."""
    given = (
        {place: run for place, run in enumerate(Y) if run is not None and not getattr(run, "empty", False)}
        if is_list(Y)
        else {}
    )
    nodes = {place: found for place, run in given.items() if (found := nodes_of(run)) is not None}
    if not given or len(nodes) < len(given) or any(vertices.shape[1] > 1 for vertices in nodes.values()):
        return None
    tables = {place: _values_of(run, place) for place, run in given.items()}
    first, count = given[min(given)], tables[min(given)].values.shape[1]
    names, runs = tables[min(given)].names or (), [Curve(np.full(1, np.nan), np.full((1, count), np.nan))] * len(Y)
    for place, table in tables.items():
        if table.values.shape[1] != count:
            raise ValueError(f"run {place} has {table.values.shape[1]} component(s), and run {min(given)} has {count}")
        order = np.argsort(order_of(table.names or (), names, f"run {place}")) if names else slice(None)
        runs[place] = Curve(nodes[place][:, 0], table.values[:, order])
    axis = first.getMesh().getDescription()[0] if isinstance(first, ot.Field) else first.index.name
    curves = Curves(runs, () if are_generated(names) else names, str(axis or ""))
    if not curves.share_times:
        check_times(runs)
        if not any(run.is_whole for run in runs):
            raise ValueError("every run has a missing, NaN or infinite value, or a single time")
    return curves


def _check_one_mesh(runs: Sequence[Any]) -> None:
    nodes = {place: found for place, run in enumerate(runs) if (found := nodes_of(run)) is not None}
    first = min(nodes, default=0)
    if odd := [place for place, vertices in nodes.items() if not same_nodes(nodes[first], vertices)]:
        raise ValueError(
            f"the fields lie on different meshes: that of run(s) {listed(odd)} is not that of run {first}. Interpolate "
            "them onto one mesh"
        )


def check_count(inputs: Table, runs: int) -> None:
    if runs != len(inputs):
        raise ValueError(f"{inputs.label} has {len(inputs)} rows, but there are {runs} curves")


def table_in(Y: Any, inputs: Table) -> tuple[Array, Names]:
    """Return (runs, nodes, components), and the components' names if they have any."""
    if isinstance(Y, list | tuple):
        _check_one_mesh(Y)
        Y = [run.getValues() if isinstance(run, ot.Field) else run for run in Y]
    if isinstance(Y, ot.ProcessSample):
        check_field_size(Y.getSize(), Y.getMesh().getVerticesNumber() * Y.getDimension())
        Y = [Y[place] for place in range(Y.getSize())]
    lengths = [len(run) for run in Y if hasattr(run, "__len__")] if isinstance(Y, list | tuple) else []
    if odd := [place for place, length in enumerate(lengths) if length != lengths[0]]:
        raise ValueError(
            f"the curves have unequal lengths: run 0 has {lengths[0]} values and run {odd[0]} has {lengths[odd[0]]}. "
            "Give each with its times, as an ot.Field or as pandas.Series(values, times)"
        )
    first = Y[0] if is_list(Y) else None
    names = tuple(first.getDescription()) if isinstance(first, ot.Sample) else ()
    check_same_order(inputs, index_of(Y), "Y")
    if is_list(Y) and any(map(np.ma.isMaskedArray, Y)):
        Y = np.ma.stack(Y)
    raw = Y if hasattr(Y, "iloc") or isinstance(Y, Table) else np.asanyarray(Y)
    shape = raw.values.shape if isinstance(raw, Table) else raw.shape
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            "Y must be an ot.ProcessSample, a list of runs, or an array (runs, nodes) or (runs, nodes, components); "
            f"got the shape {shape}"
        )
    check_count(inputs, shape[0])
    check_field_size(shape[0], int(np.prod(shape[1:])))
    values = as_table(raw.reshape(len(raw), -1) if len(shape) == 3 else raw, "Y").values
    return values.reshape(*shape[:2], -1), () if are_generated(names) else names


def mesh_in(Y: Any) -> Any:
    """A DataFrame's column labels are the times, if they are numbers. An array has no mesh."""
    if isinstance(holder := Y[0] if is_list(Y) else Y, ot.ProcessSample | ot.Field):
        return holder.getMesh()
    if is_list(Y) and nodes_of(holder) is not None:
        return holder.index.to_series()
    with suppress(AttributeError, TypeError, ValueError):
        return np.array([float(label) for label in Y.columns])
    return None
