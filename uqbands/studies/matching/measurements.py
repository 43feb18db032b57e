"""What was measured: where, with which errors, and how far the simulator itself may be off."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.data.design import Design
from uqbands.numerics.arrays import Array, Indices, Mask


def distinct(conditions: Array) -> tuple[Array, Indices]:
    """Return each once, in rising order, and where each of those given is among them."""
    _, firsts, places = np.unique(np.nan_to_num(conditions), return_index=True, return_inverse=True, axis=0)
    return conditions[firsts], places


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
        conditions, rows = distinct(self.conditions[self.rows[kept]])
        return type(self)(conditions, rows, self.outputs[kept], self.nodes[kept], self.shares[kept])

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

    def interpolation_errors(self, design: Design, runs: Indices) -> Array:
        """Return (runs, probes): about what a line between two nodes misses, from a cubic through the nearest four."""
        if (mesh := design.response.mesh) is None or not self.shares.any():
            return np.zeros((len(runs), len(self)))
        (rising, nodes), times = np.unique(mesh.vertices[:, 0], return_index=True), self.vertices(design)
        count = min(len(rising), 4)
        stencils = np.clip(np.searchsorted(rising, times) - 2, 0, len(rising) - count) + np.arange(count)
        gaps = (rising[stencils] - times) / np.ptp(rising[stencils], axis=1, keepdims=True)
        weights = np.linalg.inv(gaps[..., None] ** np.arange(count))[:, 0]
        y, outputs = design.response.shaped(design.y), self.outputs[:, None]
        around, ends = (y[runs[:, None, None], at, outputs] for at in (nodes[stencils], self.nodes))
        return (np.vecdot(around, weights) - self.between(ends[..., 0], ends[..., 1])) * (self.shares > 0)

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
    freedom: int = 0  # the degrees of freedom of errors that were estimated from repeats

    @property
    def errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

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
