"""What was measured: where, with which errors, and how far the simulator itself may be off."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.data.design import Design
from uqbands.numerics.arrays import Array, Indices, Mask


@dataclass(frozen=True, eq=False)
class Probes:
    """Each probe reads one output at one of the `conditions`. On a field it lies between two nodes, or on one."""

    conditions: Array  # (conditions, inputs), with NaN for the unknown inputs
    rows: Indices  # each probe's condition
    outputs: Indices
    nodes: Indices  # (probes, 2)
    shares: Array  # the second node's weight

    @classmethod
    def everywhere(cls, conditions: Array, nodes: int, outputs: int) -> Self:
        """Return a probe for each cell of the response at each condition, in that order."""
        rows, at, read = np.indices((len(conditions), nodes, outputs)).reshape(3, -1)
        return cls(conditions, rows, read, np.column_stack([at, at]), np.zeros(len(rows)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, kept: Mask | Indices | slice) -> Self:
        """Equal conditions become one, so that the surrogate is asked once for repeated measurements."""
        conditions, rows = self.conditions[self.rows[kept]], self.rows[kept]
        _, firsts, rows = np.unique(np.nan_to_num(conditions), True, True, axis=0)
        return type(self)(conditions[firsts], rows, self.outputs[kept], self.nodes[kept], self.shares[kept])

    @cached_property
    def is_unknown(self) -> Mask:
        return np.isnan(self.conditions[0])

    @property
    def has_conditions(self) -> bool:
        return not self.is_unknown.all()

    def points(self, unknowns: Array) -> Array:
        """Return each row of unknowns at each condition: (rows × conditions, inputs)."""
        x = np.tile(self.conditions, (len(unknowns), 1))
        x[:, self.is_unknown] = np.repeat(unknowns, len(self.conditions), axis=0)
        return x

    def between(self, first: Array, second: Array) -> Array:
        """Interpolate between the values at each probe's two nodes, which lie along the last axis."""
        return first + self.shares * (second - first)

    def vertices(self, design: Design) -> Array:
        """Return (probes, the mesh's dimension). Scalar outputs have no column."""
        if (mesh := design.response.mesh) is None:
            return np.empty((len(self), 0))
        return self.between(*mesh.vertices[self.nodes].transpose(1, 2, 0)).T

    def same_cell(self, other: Probes) -> Mask:
        ours, theirs = (np.column_stack([one.outputs, one.nodes, one.shares]) for one in (self, other))
        return cdist(ours, theirs, "cityblock") == 0


def _scaled_conditions(design: Design, conditions: Array) -> Array:
    spans = np.ptp(design.encoding.for_fitting(design.x), axis=0)
    return design.encoding.for_fitting(np.nan_to_num(conditions)) / np.where(spans > 0, spans, np.inf)


def nearness(design: Design, one: Array, other: Array) -> Array:
    """Return an exponential correlation between conditions, whose lengthscale is half the runs' range."""
    return np.exp(-2 * cdist(_scaled_conditions(design, one), _scaled_conditions(design, other)))


@dataclass(frozen=True, eq=False)
class Measurements:
    probes: Probes
    values: Array
    covariance: Array  # of the measurements' errors
    tolerances: Array  # for each output, the standard deviation of the simulator's own error
    is_tolerance_learned: bool = False
    are_errors_estimated: bool = False  # from repeats

    @property
    def errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    def tolerating(self, tolerances: Array) -> Self:
        return replace(self, tolerances=tolerances)

    def discrepancy(self, design: Design, other: Probes) -> Array:
        """Return the covariance of the simulator's own error between other probes and these.

        It is shared by nearby conditions and nodes, so that repeating a measurement cannot average it away.
        """
        probes = self.probes
        variances = self.tolerances[probes.outputs] ** 2 * (other.outputs[:, None] == probes.outputs)
        if not variances.any():
            return variances
        correlation = nearness(design, other.conditions, probes.conditions)[np.ix_(other.rows, probes.rows)]
        if (mesh := design.response.mesh) is not None:
            size = np.ptp(mesh.vertices, axis=0).max() or 1.0
            correlation *= np.exp(-2 * cdist(other.vertices(design), probes.vertices(design)) / size)
        return variances * correlation
