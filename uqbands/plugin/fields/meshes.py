"""Between OpenTURNS' meshes and process samples, and plain arrays."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.crash_codes import CrashCodes
from uqbands.data.outputs import limits_of
from uqbands.data.table import Names, Table, are_generated, as_table, check_same_order, index_of, listed, order_of
from uqbands.fields.curves import Curves, check_limits, check_size, numbered, same_nodes
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.samples import to_sample


def _check_one_mesh(runs: Sequence[Any]) -> None:
    """An `ot.Field` has its own mesh, and a pandas object its own index."""
    nodes = {
        place: np.array(run.getMesh().getVertices()) if isinstance(run, ot.Field) else run.index.to_numpy(float)
        for place, run in enumerate(runs)
        if isinstance(run, ot.Field) or (hasattr(run, "iloc") and run.index.dtype.kind == "f")
    }
    first = min(nodes, default=0)
    if odd := [place for place, own in nodes.items() if not same_nodes(nodes[first], own)]:
        raise ValueError(
            f"the fields lie on different meshes: that of run(s) {listed(odd)} is not that of run {first}. Interpolate "
            "them onto one mesh"
        )


def field_values(Y: Any, inputs: Table) -> tuple[Array, Names]:
    """Return (runs, nodes, components), and the components' names."""
    if isinstance(Y, list | tuple):
        _check_one_mesh(Y)
        Y = [run.getValues() if isinstance(run, ot.Field) else run for run in Y]
    if isinstance(Y, ot.ProcessSample):
        check_size(Y.getSize(), Y.getMesh().getVerticesNumber() * Y.getDimension())
        Y = [Y[place] for place in range(Y.getSize())]
    lengths = [len(own) for own in Y if hasattr(own, "__len__")] if isinstance(Y, list | tuple) else []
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
    check_size(shape[0], int(np.prod(shape[1:])))
    values = as_table(raw.reshape(len(raw), -1) if len(shape) == 3 else raw, "Y", copy=False).values
    values = values.reshape(*shape[:2], -1)
    return values, tuple(f"Y{place}" for place in range(values.shape[2])) if are_generated(names) else names


def _simplices(vertices: Array) -> Indices:
    """Join times in order. Above one dimension, the nodes alone cannot tell a hole or a notch from the material."""
    if vertices.shape[1] > 1:
        return np.empty((0, vertices.shape[1] + 1), np.intp)
    order = np.argsort(vertices[:, 0], kind="stable")
    return np.column_stack([order[:-1], order[1:]])


def _own_mesh(Y: Any) -> Any:
    """A DataFrame's column labels are the times, if they are numbers. An array has no mesh."""
    if isinstance(holder := Y[0] if isinstance(Y, list | tuple) else Y, ot.ProcessSample | ot.Field):
        return holder.getMesh()
    with suppress(AttributeError, TypeError, ValueError):
        return np.array([float(label) for label in Y.columns])
    return None


def _check_own_mesh(Y: Any, known: Curves) -> None:
    """Labels that only count the nodes, from 0 or 1, say nothing of where they are."""
    if isinstance(own := _own_mesh(Y), ot.Mesh):
        given = np.array(own.getVertices())
    elif own is None or known.vertices.shape[1] > 1 or (own[0] in (0, 1) and (np.diff(own) == 1).all()):
        return
    else:
        given = own[:, None]
    if not known.lie_at(given):
        raise ValueError(
            "the test fields lie on another mesh than the band's, or list its times in another order: put them on the "
            "band's, or give a plain array if only their labels differ"
        )


def _as_mesh(given: Any) -> ot.Mesh:
    if isinstance(given, ot.Mesh):
        return given
    table = as_table(given, "mesh").finite()
    mesh = ot.Mesh(table.values, _simplices(table.values).tolist())
    mesh.setDescription(table.names or [""] * table.values.shape[1])
    return mesh


def curves_of(
    Y: Any, mesh: Any, names: Any, limits: Any, inputs: Table, failed: Any, drop_failed: bool
) -> tuple[Curves, Table]:
    """Return the user's fields, and the number of each run's."""
    values, own_names = field_values(Y, inputs)
    names = own_names if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(set(names)) != values.shape[2] or len(names) != values.shape[2]:
        raise ValueError(f"the field has {values.shape[2]} component(s), which need a different name each; got {names}")
    if mesh is not None and isinstance(Y, ot.ProcessSample):
        raise ValueError("a ProcessSample has its own mesh: leave mesh= out")
    mesh = _own_mesh(Y) if mesh is None else mesh
    mesh = ot.RegularGrid(0.0, 1.0, values.shape[1]) if mesh is None else _as_mesh(mesh)
    if (nodes := mesh.getVerticesNumber()) != values.shape[1]:
        raise ValueError(f"the mesh has {nodes:,} nodes, but each curve has {values.shape[1]:,} values")
    dimension, described, ends = mesh.getDimension(), tuple(mesh.getDescription()), limits_of(limits, names)
    codes = CrashCodes.stated(failed, len(names)).with_those_in(inputs.values, values, ends)
    check_limits(values, ends, names, inputs, coded := codes.marking(values))
    distinct, numbers = numbered(values, inputs, drop_failed, coded)
    usual = ("t",) if dimension == 1 else tuple(f"x{axis}" for axis in range(dimension))
    simplices = np.array(mesh.getSimplices(), np.intp).reshape(-1, dimension + 1)
    curves = Curves(
        values=distinct,
        components=names,
        limits=ends,
        vertices=np.array(mesh.getVertices()),
        simplices=simplices,
        weights=np.array(mesh.computeWeights()) if len(simplices) else np.zeros(nodes),
        axes=usual if are_generated(described) else described,
        crash_codes=codes,
    )
    return curves, numbers


def further_curves(
    Y: Any, known: Curves, inputs: Table, failed: Any, drop_failed: bool
) -> tuple[Array, Table, str | None]:
    """Return the distinct fields of further runs, the number of each run's, and any doubt about a crash code."""
    values, names = field_values(Y, inputs)
    if values.shape[1:] != known.shape:
        raise ValueError(
            f"the test fields have {values.shape[1:]} nodes and components, but the band's have {known.shape}"
        )
    _check_own_mesh(Y, known)
    if (order := order_of(names, known.components, "each test field")) != sorted(order):
        values = values[..., np.argsort(order)]
    stated = known.crash_codes if failed is None else CrashCodes.stated(failed, len(known.components))
    codes = stated.with_those_in(inputs.values, values, known.limits)
    curves, numbers = numbered(values, inputs, drop_failed, codes.marking(values))
    return curves, replace(numbers, label="the test fields"), codes.doubt_beyond(stated, known.components)


def mesh_of(curves: Curves) -> ot.Mesh:
    mesh = ot.Mesh(curves.vertices, curves.simplices.tolist())
    mesh.setDescription(list(curves.axes))
    return mesh


def process_sample(mesh: ot.Mesh, values: Array, names: Names) -> ot.ProcessSample:
    sample = ot.ProcessSample(mesh, len(values), len(names))
    for place, own in enumerate(values):  # its constructor would drop the names
        sample[place] = to_sample(own, names)
    return sample
