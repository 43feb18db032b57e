"""Between a solver's elements, of any shape, and the simplices that integrals and OpenTURNS need."""

import re

import numpy as np

from uqbands.data.meshes import ElementBlock, Mesh, SolverMesh, simplex_measures
from uqbands.numerics.arrays import Array, Indices

# Each shape's simplices, by its corners in VTK's order. Those of a higher order list their corners first.
_SPLITS = {
    "line": [[0, 1]],
    "triangle": [[0, 1, 2]],
    "quad": [[0, 1, 2], [0, 2, 3]],
    "pixel": [[0, 1, 3], [0, 3, 2]],
    "tetra": [[0, 1, 2, 3]],
    "pyramid": [[0, 1, 2, 4], [0, 2, 3, 4]],
    "wedge": [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]],
    "hexahedron": [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]],
}
_SIMPLICES = "vertex", "line", "triangle", "tetra"


def _split(block: ElementBlock) -> Indices:
    """Return (elements, simplices of one, their points). A shape that is not known counts as a point."""
    shape = re.sub(r"\d+$", "", block.kind)
    fan = [[0, corner, corner + 1] for corner in range(1, block.points.shape[1] - 1)]
    return block.points[:, fan if shape == "polygon" else _SPLITS.get(shape, [[0]])]


def _measures(points: Array, split: Indices) -> Array:
    return simplex_measures(points, split.reshape(-1, split.shape[2])).reshape(split.shape[:2])


def mesh_from(solver: SolverMesh) -> Mesh:
    """Integrals are over the elements of the highest dimension. The axes along which the mesh is flat are dropped."""
    splits, points = list(map(_split, solver.blocks)), solver.points
    corners = max((split.shape[2] for split in splits), default=1)
    measures = [_measures(points, split) * (split.shape[2] == corners > 1) for split in splits]
    axes = np.flatnonzero(np.ptp(points, axis=0) > 1e-12 * np.ptp(points, axis=0).max()).tolist() or [0]
    names, simplices = tuple("xyz"[axis] for axis in axes), np.empty((0, len(axes) + 1), np.intp)
    if solver.on_elements:
        centres = np.vstack([points[block.points].mean(axis=1) for block in solver.blocks])
        return Mesh(centres[:, axes], simplices, np.hstack([own.sum(axis=1) for own in measures]), names, solver=solver)
    weights = np.zeros(len(points))
    for split, own in zip(splits, measures, strict=True):
        if split.shape[2] == corners > 1:
            np.add.at(weights, split, own[..., None] / corners)
            padded = np.pad(split.reshape(-1, corners), [(0, 0), (0, len(axes) + 1 - corners)], "edge")
            simplices = np.vstack([simplices, padded])
    return Mesh(points[:, axes], simplices, weights, names, solver=solver)


def elements_of(mesh: Mesh) -> SolverMesh:
    """Describe a mesh that came from no file. Without simplices, it is a cloud of points."""
    if (dimension := mesh.vertices.shape[1]) > 3:
        raise ValueError(f"a mesh file has three dimensions at most, and this mesh has {dimension}")
    simplices = mesh.simplices if len(mesh.simplices) else np.arange(len(mesh.vertices))[:, None]
    corners = 1 + np.count_nonzero(np.diff(simplices), axis=1)
    blocks = tuple(
        ElementBlock(_SIMPLICES[count - 1], simplices[corners == count, :count]) for count in np.unique(corners)
    )
    return SolverMesh(np.pad(mesh.vertices, [(0, 0), (0, 3 - dimension)]), blocks, False, ())
