"""Increasing bijections of the whole line, for inputs and outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array
from .storable import storable

_MARGIN = 4.0  # a warp turns linear where 1 + κu is this factor beyond its range over [−1, 1]
_STRAIGHT = 1e-7  # stands for a zero curvature or power, whose formulas are 0/0


def off_zero(value: Array | float) -> Array:
    return np.where(np.abs(value) < _STRAIGHT, _STRAIGHT, value)


@storable("bend")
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
        inside = np.minimum(np.maximum(step, low), high)
        return (np.log1p(inside) + (step - inside) / (1 + inside)) / kappa


@storable("warp")
@dataclass(frozen=True)
class Warp:
    """From an output to the latent scale where its band is built. The default is the identity.

    With `u = (y − centre)/scale`, the latent value is the shifted Box-Cox transform `((1 + κu)^λ − 1)/(κλ)`,
    continued linearly past a margin round [−1, 1].
    """

    centre: float = 0.0
    scale: float = 1.0
    curvature: float = 0.0
    power: float = 0.0

    @cached_property
    def _shape(self) -> tuple[float, float, float, float]:
        size = abs(self.curvature)
        low, high = (1 - size) / _MARGIN - 1, (1 + size) * _MARGIN - 1
        return self.curvature, float(off_zero(self.power)), low, high

    def forward(self, y: Array) -> Array:
        u = (y - self.centre) / self.scale
        if not self.curvature:
            return u
        kappa, power, low, high = self._shape
        inside = np.minimum(np.maximum(kappa * u, low), high)
        curved = np.expm1(power * np.log1p(inside)) / power
        return (curved + (kappa * u - inside) * (1 + inside) ** (power - 1)) / kappa

    def slope(self, y: Array) -> Array:
        """Return the derivative of `forward`."""
        kappa, power, low, high = self._shape
        inside = np.minimum(np.maximum(kappa * (y - self.centre) / self.scale, low), high)
        return (1 + inside) ** (power - 1) / self.scale

    @cached_property
    def _latent_limits(self) -> list[float]:
        _, power, low, high = self._shape
        return (np.expm1(power * np.log1p([low, high])) / power).tolist()

    def inverse(self, z: Array) -> Array:
        if not self.curvature:
            return self.centre + self.scale * z
        kappa, power, _, _ = self._shape
        low, high = self._latent_limits
        step = kappa * z
        inside = np.minimum(np.maximum(step, low), high)
        curved = np.expm1(np.log1p(power * inside) / power)
        return self.centre + self.scale / kappa * (curved + (step - inside) * (1 + curved) / (1 + power * inside))
