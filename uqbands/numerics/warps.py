"""Increasing bijections of the whole line, for inputs and outputs. Each is linear past a margin round [−1, 1]."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, clamp

_MARGIN = 4.0  # a warp turns linear where 1 + κu is this factor beyond its range over [−1, 1]
_STRAIGHT = 1e-7  # stands for a zero curvature or power, whose formulas are 0/0


def off_zero(value: Array | float) -> Array:
    return np.where(np.abs(value) < _STRAIGHT, _STRAIGHT, value)


@dataclass(frozen=True, eq=False)
class Bend:
    """`log(1 + κu)/κ`, one κ in (−1, 1) a column: a shifted logarithm of [−1, 1], mirrored if κ < 0."""

    curvature: Array

    @cached_property
    def _limits(self) -> tuple[Array, Array, Array]:
        size = np.abs(self.curvature)
        return off_zero(self.curvature), (1 - size) / _MARGIN - 1, (1 + size) * _MARGIN - 1

    def __call__(self, u: Array) -> Array:
        kappa, low, high = self._limits
        step = kappa * u
        inside = clamp(step, low, high)
        return (np.log1p(inside) + (step - inside) / (1 + inside)) / kappa


@dataclass(frozen=True)
class Warp:
    """The shifted Box-Cox transform `((1 + κy)^λ − 1)/(κλ)` of [−1, 1]. The default is the identity."""

    curvature: float = 0.0
    power: float = 1.0

    @cached_property
    def _limits(self) -> tuple[float, float]:
        size = abs(self.curvature)
        return (1 - size) / _MARGIN - 1, (1 + size) * _MARGIN - 1

    @cached_property
    def _warped_limits(self) -> list[float]:
        return (np.expm1(self.power * np.log1p(self._limits)) / self.power).tolist()

    def forward(self, y: Array) -> Array:
        if not self.curvature:
            return y
        step = self.curvature * y
        inside = clamp(step, *self._limits)
        curved = np.expm1(self.power * np.log1p(inside)) / self.power
        return (curved + (step - inside) * self.slope(y)) / self.curvature

    def slope(self, y: Array) -> Array:
        return (1 + clamp(self.curvature * y, *self._limits)) ** (self.power - 1)

    def inverse(self, z: Array) -> Array:
        if not self.curvature:
            return z
        step = self.curvature * z
        inside = clamp(step, *self._warped_limits)
        curved = np.expm1(np.log1p(self.power * inside) / self.power)
        return (curved + (step - inside) * (1 + curved) / (1 + self.power * inside)) / self.curvature
