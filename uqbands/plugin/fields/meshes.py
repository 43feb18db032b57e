"""Between OpenTURNS' meshes and process samples, and plain arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.meshes import Masking, Mesh
from uqbands.data.table import are_generated, as_table
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.samples import to_sample


def _simplices(vertices: Array) -> Indices:
    """Join times in order. Above one dimension, the nodes alone cannot tell a hole or a notch from the material."""
    if vertices.shape[1] > 1:
        return np.empty((0, vertices.shape[1] + 1), np.intp)
    order = np.argsort(vertices[:, 0], kind="stable")
    return np.column_stack([order[:-1], order[1:]])


def _as_mesh(given: Any) -> ot.Mesh:
    if isinstance(given, ot.Mesh):
        return given
    table = as_table(given, "mesh").finite()
    mesh = ot.Mesh(table.values, _simplices(table.values).tolist())
    mesh.setDescription(table.names or [""] * table.values.shape[1])
    return mesh


def mesh_of(given: Any) -> Mesh:
    if isinstance(given, Mesh):
        return given
    mesh = _as_mesh(given)
    dimension, axes, nodes = mesh.getDimension(), tuple(mesh.getDescription()), mesh.getVerticesNumber()
    if are_generated(axes):
        axes = ("t",) if dimension == 1 else tuple(f"x{axis}" for axis in range(dimension))
    simplices = np.array(mesh.getSimplices(), np.intp).reshape(-1, dimension + 1)
    weights = np.zeros(nodes)
    if len(simplices):  # `computeWeights` refuses a node that is in no simplex, as masks leave some
        is_corner = np.diff(simplices, prepend=-1) != 0
        shares = np.array(mesh.computeSimplicesVolume()) / is_corner.sum(axis=1)
        np.add.at(weights, simplices, is_corner * shares[:, None])
    return Mesh(np.array(mesh.getVertices()), simplices, weights, axes)


def masked(whole: Mesh, kept: Indices) -> Mesh:
    """Return the mesh of some nodes. Integrals leave out the simplices that touch any other."""
    simplices = np.searchsorted(kept, whole.simplices[np.isin(whole.simplices, kept).all(axis=1)])
    mesh = Mesh(whole.vertices[kept], simplices, whole.weights[kept], whole.axes, solver=whole.solver)
    weights = mesh_of(_to_mesh(mesh)).weights if len(whole.simplices) else mesh.weights
    return replace(mesh, weights=weights, masking=Masking(replace(whole, solver=None), kept))


def _to_mesh(mesh: Mesh) -> ot.Mesh:
    made = ot.Mesh(mesh.vertices, mesh.simplices.tolist())
    made.setDescription(list(mesh.axes))
    return made


def to_mesh(mesh: Mesh) -> ot.Mesh:
    """Return the user's, with any masked nodes."""
    return _to_mesh(mesh.whole)


def process_sample(mesh: Mesh, cells: Array, names: Sequence[str], made: ot.Mesh | None = None) -> ot.ProcessSample:
    """`made` is `to_mesh(mesh)`, if the caller keeps it."""
    sample = ot.ProcessSample(to_mesh(mesh) if made is None else made, len(cells), len(names))
    for place, values in enumerate(cells):  # its constructor would drop the names
        sample[place] = to_sample(mesh.with_masked(values.reshape(-1, len(names))), names)
    return sample
