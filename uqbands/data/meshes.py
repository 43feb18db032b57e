"""Where a field's values lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbands.numerics.arrays import Array, Indices

from .table import Names


@dataclass(frozen=True, eq=False)
class ElementBlock:
    kind: str  # meshio's name, such as "hexahedron"
    points: Indices  # (elements, points of one)


@dataclass(frozen=True, eq=False)
class SolverMesh:
    """The mesh as its file had it, so that bounds can be written on it."""

    points: Array  # (points, 3)
    blocks: tuple[ElementBlock, ...]
    on_elements: bool  # whether the values are cell data, whose nodes are the elements' centres
    arrays: Names  # those of the file that hold the components


@dataclass(frozen=True, eq=False)
class Resampling:
    """The runs had time steps of their own."""

    errors: Array  # (nodes − 1, components without the end): the most that their steps differ from the interpolant
    span: Array  # the earliest start and the latest end, which the grid may not reach
    chose_grid: bool


@dataclass(frozen=True, eq=False)
class Masking:
    """Some nodes have no value in any run, and are no part of the response."""

    whole: Mesh
    kept: Indices


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Array  # (nodes, dimension)
    simplices: Indices  # as in OpenTURNS: those of a surface or a line in space repeat their last node
    weights: Array  # of each node in an integral
    axes: Names
    has_end: bool = False  # runs end at their own times: the last component has those, and a curve keeps its last value
    resampling: Resampling | None = None
    masking: Masking | None = None
    solver: SolverMesh | None = None

    @cached_property
    def times(self) -> Array | None:
        """Those of a curve, if they rise."""
        times = self.vertices[:, 0]
        return times if self.vertices.shape[1] == 1 and (np.diff(times) > 0).all() else None

    @property
    def has_own_times(self) -> bool:
        return self.has_end or self.resampling is not None

    @property
    def is_plain(self) -> bool:
        """Whether a run's cells are simply the user's values."""
        return not self.has_own_times and self.masking is None and self.solver is None

    @property
    def whole(self) -> Mesh:
        """The user's mesh, with any masked nodes."""
        return self if self.masking is None else self.masking.whole

    def with_masked(self, values: Array) -> Array:
        """Turn (..., nodes, components) into the same on the whole mesh, with NaN at the masked nodes."""
        if self.masking is None:
            return values
        spread = np.full((*values.shape[:-2], len(self.whole.vertices), values.shape[-1]), np.nan)
        spread[..., self.masking.kept, :] = values
        return spread

    def without_masked(self, values: Array) -> Array:
        """The reverse. Values that are not on the whole mesh are left as they are."""
        is_whole = self.masking is not None and values.shape[-2] == len(self.whole.vertices)
        return values[..., self.masking.kept, :] if self.masking and is_whole else values


def same_nodes(one: Array, other: Array) -> bool:
    """Tell whether two meshes have the same nodes, in order and but for rounding."""
    return one.shape == other.shape and np.allclose(other, one, 0, 1e-6 * np.ptp(one, axis=0).max())


def simplex_measures(vertices: Array, simplices: Indices) -> Array:
    """Return each one's length, area or volume, in a space of any dimension."""
    edges = vertices[simplices[:, 1:]] - vertices[simplices[:, :1]]
    return np.sqrt(np.abs(np.linalg.det(edges @ edges.swapaxes(1, 2)))) / np.prod(np.arange(1, simplices.shape[1]))
