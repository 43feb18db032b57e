"""Increasing bijections of the whole line, for inputs and outputs. Each turns linear past a margin around the runs."""

from math import asinh, cosh, expm1, hypot, log1p, sinh, tanh
from typing import Any

import numpy as np

from .arrays import Array
from .compiled import formula
from .scaling import FAR

MARGIN = 4.0  # a warp turns linear where 1 + κu is this factor beyond its range over [−1, 1]
STRAIGHT = 1e-7  # stands for a zero curvature or power, whose formulas are 0/0


def asinh_transform(values: Array, asinh_scale: Array | float) -> Array:
    """A logarithm well above its scale, which takes zero and either sign. A scale of 0 changes nothing."""
    return np.where(asinh_scale, np.arcsinh(values / np.where(asinh_scale, asinh_scale, 1.0)), values)


@formula
def nonzero(value: float) -> float:
    return STRAIGHT if abs(value) < STRAIGHT else value


@formula
def clamped(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@formula
def scaled_input(x: float, axis: Any) -> tuple[float, float]:
    """Map an input's range in the runs to [−1, 1], through `asinh_transform`. Also return the slope of that."""
    value, run = (asinh(x / axis.asinh_scale), hypot(x, axis.asinh_scale)) if axis.asinh_scale else (x, 1.0)
    return clamped((value - axis.centre) / axis.scale, -FAR, FAR), 1 / (run * axis.scale)


@formula
def warped_input(u: float, axis: Any) -> tuple[float, float]:
    """Return `log(1 + κu)/κ`, a shifted logarithm of [−1, 1] that is mirrored if κ < 0, and its slope."""
    if not axis.curvature:
        return u, 1.0
    step = axis.curvature * u
    inside = clamped(step, axis.tangent_below, axis.tangent_above)
    return (log1p(inside) + (step - inside) / (1 + inside)) / axis.curvature, 1 / (1 + inside)


@formula
def unwarped(z: float, warp: Any) -> tuple[float, float, float]:
    """Return the output `y` for a warped one, `dy/dz`, and the derivative in z of the logarithm of `dy/dz`.

    It undoes the shifted Box-Cox transform `z = ((1 + κy)^λ − 1)/(κλ)` of [−1, 1], the scaling, and `asinh_transform`.
    """
    y, slope, growth = z, 1.0, 0.0
    if warp.curvature:
        step = warp.curvature * z
        inside = clamped(step, warp.low, warp.high)
        curved = expm1(log1p(warp.power * inside) / warp.power)
        slope = (1 + curved) / (1 + warp.power * inside)
        y = (curved + (step - inside) * slope) / warp.curvature
        growth = warp.curvature * (1 - warp.power) / (1 + warp.power * inside) if step == inside else 0.0
    y, slope = warp.centre + warp.scale * y, warp.scale * slope
    if warp.asinh_scale:
        inside = clamped(y, -warp.largest_log, warp.largest_log)
        growth = growth + slope * tanh(y) if y == inside else 0.0
        y, slope = warp.asinh_scale * sinh(inside), warp.asinh_scale * cosh(inside) * slope
    return y, slope, growth


@formula
def saturated(y: float, warp: Any) -> tuple[float, float]:
    """Return `y`, levelled off within `room` past the floor and the ceiling, and the slope of that."""
    excess = y - clamped(y, warp.floor, warp.ceiling)
    if not excess:
        return y, 1.0
    kept = warp.room / (warp.room + abs(excess))
    return clamped(y, warp.floor, warp.ceiling) + excess * kept, kept * kept
