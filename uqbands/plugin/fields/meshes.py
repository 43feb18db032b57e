"""Between OpenTURNS' meshes and process samples, and plain arrays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.outputs import FieldCells, Mesh, check_field_size, same_nodes
from uqbands.data.table import (
    Names,
    Table,
    are_generated,
    as_table,
    check_same_order,
    index_of,
    listed,
    order_of,
    with_text,
)
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.samples import to_sample


def _check_one_mesh(runs: Sequence[Any]) -> None:
    """An `ot.Field` has a mesh, and a pandas object an index."""
    nodes = {
        place: np.array(run.getMesh().getVertices()) if isinstance(run, ot.Field) else run.index.to_numpy(float)
        for place, run in enumerate(runs)
        if isinstance(run, ot.Field) or (hasattr(run, "iloc") and run.index.dtype.kind == "f")
    }
    first = min(nodes, default=0)
    if odd := [place for place, vertices in nodes.items() if not same_nodes(nodes[first], vertices)]:
        raise ValueError(
            f"the fields lie on different meshes: that of run(s) {listed(odd)} is not that of run {first}. Interpolate "
            "them onto one mesh"
        )


def _field_values(Y: Any, inputs: Table) -> tuple[Array, Names]:
    """Return (runs, nodes, components), and the components' names."""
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
            "Interpolate them onto one grid"
        )
    first = Y[0] if isinstance(Y, list | tuple) and len(Y) else None
    names = tuple(first.getDescription()) if isinstance(first, ot.Sample) else ()
    check_same_order(inputs, index_of(Y), "Y")
    raw = Y if hasattr(Y, "iloc") or isinstance(Y, Table) else np.asanyarray(Y)
    shape = raw.values.shape if isinstance(raw, Table) else raw.shape
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            "Y must be an ot.ProcessSample, or an array (runs, nodes) or (runs, nodes, components); got the shape "
            f"{shape}"
        )
    if shape[0] != len(inputs):
        raise ValueError(f"{inputs.label} has {len(inputs)} rows, but there are {shape[0]} curves")
    check_field_size(shape[0], int(np.prod(shape[1:])))
    values = as_table(raw.reshape(len(raw), -1) if len(shape) == 3 else raw, "Y").values
    values = values.reshape(*shape[:2], -1)
    return values, tuple(f"Y{place}" for place in range(values.shape[2])) if are_generated(names) else names


def _simplices(vertices: Array) -> Indices:
    """Join times in order. Above one dimension, the nodes alone cannot tell a hole or a notch from the material."""
    if vertices.shape[1] > 1:
        return np.empty((0, vertices.shape[1] + 1), np.intp)
    order = np.argsort(vertices[:, 0], kind="stable")
    return np.column_stack([order[:-1], order[1:]])


def _mesh_in(Y: Any) -> Any:
    """A DataFrame's column labels are the times, if they are numbers. An array has no mesh."""
    if isinstance(holder := Y[0] if isinstance(Y, list | tuple) else Y, ot.ProcessSample | ot.Field):
        return holder.getMesh()
    with suppress(AttributeError, TypeError, ValueError):
        return np.array([float(label) for label in Y.columns])
    return None


def _check_mesh_in(Y: Any, known: Mesh, purpose: str) -> None:
    """Labels that only count the nodes, from 0 or 1, say nothing of where they are."""
    if isinstance(found := _mesh_in(Y), ot.Mesh):
        given = np.array(found.getVertices())
    elif found is None or known.vertices.shape[1] > 1 or (found[0] in (0, 1) and (np.diff(found) == 1).all()):
        return
    else:
        given = found[:, None]
    if not same_nodes(known.vertices, given):
        raise ValueError(
            f"the {purpose} fields lie on another mesh than the band's, or list its times in another order: put them "
            "on the band's, or give a plain array if only their labels differ"
        )


def _as_mesh(given: Any) -> ot.Mesh:
    if isinstance(given, ot.Mesh):
        return given
    table = as_table(given, "mesh").finite()
    mesh = ot.Mesh(table.values, _simplices(table.values).tolist())
    mesh.setDescription(table.names or [""] * table.values.shape[1])
    return mesh


def read_fields(Y: Any, mesh: Any, names: Any, inputs: Table) -> FieldCells:
    values, found = _field_values(Y, inputs)
    names = found if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(set(names)) != values.shape[2] or len(names) != values.shape[2]:
        raise ValueError(f"the field has {values.shape[2]} component(s), which need a different name each; got {names}")
    if mesh is not None and isinstance(Y, ot.ProcessSample):
        raise ValueError("a ProcessSample has its own mesh: leave mesh= out")
    mesh = _mesh_in(Y) if mesh is None else mesh
    mesh = ot.RegularGrid(0.0, 1.0, values.shape[1]) if mesh is None else _as_mesh(mesh)
    if (nodes := mesh.getVerticesNumber()) != values.shape[1]:
        raise ValueError(f"the mesh has {nodes:,} nodes, but each curve has {values.shape[1]:,} values")
    cells = values.reshape(len(values), -1)
    return FieldCells(cells, None, "Y", inputs.lines, mesh=mesh_of(mesh), components=names)


def mesh_of(given: Any) -> Mesh:
    mesh = _as_mesh(given)
    dimension, axes, nodes = mesh.getDimension(), tuple(mesh.getDescription()), mesh.getVerticesNumber()
    if are_generated(axes):
        axes = ("t",) if dimension == 1 else tuple(f"x{axis}" for axis in range(dimension))
    simplices = np.array(mesh.getSimplices(), np.intp).reshape(-1, dimension + 1)
    weights = np.array(mesh.computeWeights()) if len(simplices) else np.zeros(nodes)
    return Mesh(np.array(mesh.getVertices()), simplices, weights, axes)


def further_fields(X: Any, Y: Any, mesh: Mesh, components: Names, purpose: str) -> Table:
    """Return the cells of further runs, whose fields must lie on this mesh and have these components."""
    values, names = _field_values(Y, inputs := with_text(X, f"the {purpose} inputs"))
    if values.shape[1:] != (shape := (len(mesh.vertices), len(components))):
        raise ValueError(
            f"the {purpose} fields have {values.shape[1:]} nodes and components, but the band's have {shape}"
        )
    _check_mesh_in(Y, mesh, purpose)
    if (order := order_of(names, components, f"each {purpose} field")) != sorted(order):
        values = values[..., np.argsort(order)]
    return Table(values.reshape(len(values), -1), None, f"the sample of {purpose} fields", inputs.lines)


def to_mesh(mesh: Mesh) -> ot.Mesh:
    made = ot.Mesh(mesh.vertices, mesh.simplices.tolist())
    made.setDescription(list(mesh.axes))
    return made


def process_sample(mesh: ot.Mesh, cells: Array, names: Sequence[str]) -> ot.ProcessSample:
    sample = ot.ProcessSample(mesh, len(cells), len(names))
    for place, values in enumerate(cells):  # its constructor would drop the names
        sample[place] = to_sample(values.reshape(-1, len(names)), names)
    return sample
