"""The domain of a design: where a point is no extrapolation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.warps import asinh_scales, asinh_transform

from .cloud import Cloud
from .columns import SAME, Column
from .repeats import spans

_BOX_MARGIN = 0.25  # of each input's range
_AXIS_MARGIN = 0.05  # of each input's range: a point this near to a one-at-a-time sweep is on it


class Axes(NamedTuple):
    """The lines through its base point that a one-at-a-time sweep keeps to."""

    base_point: Array
    ranges: Array

    def outside(self, x: Array) -> Mask:
        return (abs(x - self.base_point) > _AXIS_MARGIN * self.ranges).sum(axis=-1) > 1


@dataclass(frozen=True, eq=False)
class Domain:
    """A box around the runs at `x`, less what lies off their cloud or off the axes of their sweep."""

    x: Array
    groups: Indices
    inputs: Sequence[Column]
    axes: Axes | None

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """An input that spans decades is held in logarithms too."""
        (low, high), scales = _widened_range(self.x), asinh_scales(self.x)
        in_logs = scales * np.sinh(np.where(scales, _widened_range(asinh_transform(self.x, scales)), 0.0))
        return np.where(scales, np.maximum(low, in_logs[0]), low), np.where(scales, np.minimum(high, in_logs[1]), high)

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud.of(self.x, self.groups, self.inputs)

    def outside_box_or_axes(self, x: Array) -> Mask:
        low, high = self.box
        outside: Mask = ((x < low) | (x > high)).any(axis=-1)
        return outside if self.axes is None else outside | self.axes.outside(x)

    def outside(self, x: Array) -> Mask:
        return self.outside_box_or_axes(x) | self.cloud.outside(x)


def _widened_range(x: Array) -> Array:
    margin = _BOX_MARGIN * np.ptp(x, axis=0) + SAME * spans(x)
    return np.array([x.min(axis=0) - margin, x.max(axis=0) + margin])
