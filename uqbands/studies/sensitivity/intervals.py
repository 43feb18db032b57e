"""From the mean's parts of the variance to intervals for the simulator's shares.

The output is the mean plus an error of relative variance ε². That error moves the root of any part of the variance by
about ε/√n, as it would a regression coefficient, and may besides belong wholly to that part.

A figure has a last axis of nodes, and after them one for the whole field. A scalar output has one node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from uqbands.conformal.plans import TRAINS_ONLY
from uqbands.conformal.predictor import Predictor
from uqbands.numerics.arrays import Array
from uqbands.protocols import Intervals

from .sampling import REPLICATES

_SAMPLING_SHARE = 0.2  # of the risk: points are cheap and runs are not
_VALUES_AT_ONCE = 2**24


class Parts(NamedTuple):
    """One replicate's parts of the variance, (shares, nodes), and its whole, (nodes,)."""

    parts: Array
    whole: Array


class Shares(NamedTuple):
    """The first three are (shares, nodes + 1), with NaN at a node that does not vary."""

    values: Array
    lower: Array
    upper: Array
    unexplained: float  # an upper confidence limit of ε²
    extrapolated: float  # the part of it that lies beyond the runs' domain


@dataclass(frozen=True, eq=False)
class Output:
    """A scalar output, or a field's component."""

    predictor: Predictor
    place: int

    @property
    def block(self) -> int:
        return self.predictor.design.response.block_of(self.place)

    def _by_node(self, cells: Array) -> Array:
        response = self.predictor.design.response
        return cells if response.mesh is None else response.shaped(cells)[..., self.place]

    def rows_at_once(self, copies: int) -> int:
        return max(
            _VALUES_AT_ONCE // (copies * max(self.predictor.design.y.shape[1], len(self.predictor.design.inputs))), 1
        )

    def mean(self, x: Array) -> Array:
        """Turn (..., inputs) into (..., nodes)."""
        cells = self.predictor.mean(x.reshape(-1, x.shape[-1]), [self.block])
        return self._by_node(cells).reshape(*x.shape[:-1], self.predictor.design.response.nodes)

    @cached_property
    def _node_weights(self) -> Array:
        """Those of an integral or, without cells, equal ones."""
        response = self.predictor.design.response
        return response.mesh.weights if response.mesh and response.mesh.weights.any() else np.ones(response.nodes)

    def with_sum(self, values: Array) -> Array:
        return np.append(values, (values @ self._node_weights)[..., None] / self._node_weights.sum(), axis=-1)

    def _typical_width(self, x: Array) -> float:
        band = self.predictor.band
        found = band.blocks[self.block].thinned().model(band.outputs[self.block].final).intervals(x)
        return _typical(found)

    def squared_error(self, points: Array, z: float) -> Array:
        """Return an upper confidence limit of its mean, scaled up if the law's `points` lie where the band is wider."""
        band, design = self.predictor.band, self.predictor.design
        errors = band.blocks[self.block].y - self.predictor.means_at_runs(self.block)
        squares = self.with_sum(self._by_node(errors.T.reshape(len(design.x), -1)) ** 2)
        # An outlier that only trains is an error too, and no held-out run need show one like it.
        discounted = band.outputs[self.block].outliers.runs
        ignored = squares[discounted[band.plan.folds[discounted] == TRAINS_ONLY]].sum(axis=0) / len(squares)
        np.add.at(by_group := np.zeros((design.group_count, squares.shape[1])), design.groups, squares)
        held = (by_group / np.bincount(design.groups)[:, None])[np.unique(design.groups[band.plan.calibrating])]
        widening = max(self._typical_width(points) / _typical(band.held_out[self.block][1]), 1.0)
        return (held.mean(axis=0) + z * held.std(axis=0) / np.sqrt(len(held))) * widening**2 + (1 + z) * ignored

    def extrapolated(self, x: Array, weights: Array) -> Array:
        """Return the mean square of what the mean adds beyond the runs' domain."""
        within, total = x.clip(*self.predictor.design.domain.box), np.zeros(self.predictor.design.response.nodes)
        outside = np.flatnonzero((within != x).any(axis=1))
        for start in range(0, len(outside), step := self.rows_at_once(2)):
            rows = outside[start : start + step]
            total += weights[rows] @ (self.mean(x[rows]) - self.mean(within[rows])) ** 2
        return self.with_sum(total)


def _typical(intervals: Intervals) -> float:
    widths = intervals.below + intervals.above + intervals.high - intervals.low
    return float(np.median(np.atleast_2d(widths).mean(axis=0)))


def _estimates(output: Output, replicates: Sequence[Parts], confidence: float) -> tuple[Array, Array, Array]:
    """Return the mean's shares, the half-widths of their sampling error, and its variance."""
    parts, wholes = (output.with_sum(np.array(each)) for each in zip(*replicates, strict=True))
    variance = wholes.mean(axis=0) + 1e-300
    values = parts.mean(axis=0) / variance
    errors = ((parts - values * wholes[:, None]) / variance).std(axis=0, ddof=1) / np.sqrt(REPLICATES)
    return values, stdtrit(REPLICATES - 1, 1 - _SAMPLING_SHARE * (1 - confidence) / 2) * errors, variance


def _lower_limit(share: Array, unexplained: Array, shift: Array) -> Array:
    """Return the lowest share of the output that is compatible with this share of the mean."""
    part = np.maximum(np.sqrt(share.clip(0, 1)) - shift, 0) ** 2
    return part / (part + (np.sqrt(1 - share.clip(0, 1)) + shift) ** 2 + unexplained + 1e-300)


def shares_of(
    output: Output, cases: Sequence[Sequence[Parts]], sample: tuple[Array, Array], confidence: float
) -> list[Shares]:
    """Return each case's shares, with intervals that hold them all. `sample` has weighted points of the inputs."""
    (x, weights), z = sample, float(ndtri((1 + confidence) / 2))
    found = [_estimates(output, replicates, confidence) for replicates in cases]
    variance = found[0][2]
    varies = variance > (1e-14 * output.with_sum(np.abs(output.mean(x[:1]))[0])) ** 2 + 1e-24 * variance[-1] + 1e-299
    if not varies[-1]:
        raise ValueError("the metamodel is constant under this distribution, so its inputs have no shares")
    beyond, typical = output.extrapolated(x, weights), np.random.default_rng(0).choice(len(x), 1000, p=weights)
    error = output.squared_error(x[typical], z)
    lower, upper = np.ones(found[0][0].shape), np.zeros(found[0][0].shape)
    for values, sampling, whole in found:
        whole = np.maximum(whole, 1e-30 * (error + beyond))
        # An error beyond the runs is no average over them, so it does not shrink with their number.
        shift = z * np.sqrt(error / whole / output.predictor.design.group_count)
        shift += np.sqrt(beyond / whole) / 2
        lower = np.minimum(lower, _lower_limit(values - sampling, (error + beyond) / whole, shift))
        upper = np.maximum(upper, 1 - _lower_limit(1 - values - sampling, (error + beyond) / whole, shift))
    sizes = float((error + beyond)[-1] / variance[-1]), float(beyond[-1] / variance[-1])
    tables = (np.where(varies, [values.clip(0, 1), lower, upper], np.nan) for values, _, _ in found)
    return [Shares(table[0], table[1], table[2], *sizes) for table in tables]
