"""Runs with their gradients, in the scaled units of a process, and through its warps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from uqbands.means.gp.fitting.logarithms import TrainingData
from uqbands.means.gp.fitting.observations import Observations, Scaling
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.scaling import snapped


def _stretch(scaling: Scaling, values: Array) -> Array:
    """Return the derivative of the user's values in the scaled ones."""
    return np.where(scaling.asinh_scale, np.hypot(values, scaling.asinh_scale), 1.0) * scaling.scale


def warped_output(y: Array, curvature: float, power: float) -> tuple[Array, Array]:
    """Return `z = ((1 + κy)^λ − 1)/(κλ)`, and the logarithm of its slope."""
    logarithm = np.log1p(curvature * y)
    return np.expm1(power * logarithm) / (power * curvature), (power - 1) * logarithm


class Warped(NamedTuple):
    v: Array
    z: Array
    slopes: Array  # ∂z/∂v
    input_stretch: Array  # ∂u/∂v
    log_slope: Array  # log ∂z/∂y


@dataclass(frozen=True, eq=False)
class SlopeData:
    """The arrays have a column for each run. A derivative that is not `known` is 0."""

    observed: Observations
    u: Array
    y: Array
    slopes: Array
    known: Mask
    log_stretches: Array  # (1 + d, runs): from the value and each derivative to the user's
    groups: Indices
    precisions: Array

    @classmethod
    def of(cls, data: TrainingData, structure: Structure, gradients: Array) -> Self:
        observed, runs = data.of(structure), data.runs
        of_inputs = _stretch(observed.inputs, runs.x[:, observed.columns]).T
        of_output = _stretch(observed.output, runs.y[:, None]).T
        slopes = gradients[:, observed.columns].T * of_inputs / of_output
        stretches, known = np.log(np.vstack([of_output, of_output / of_inputs])), np.isfinite(slopes)
        u, slopes = observed.u[:, observed.sites], snapped(np.where(known, slopes, 0.0))
        return cls(observed, u, observed.y, slopes, known, stretches, runs.groups, observed.precisions)

    def subset(self, runs: Indices) -> Self:
        by_run = ("u", "y", "slopes", "known", "log_stretches", "groups", "precisions")
        return replace(self, **{name: getattr(self, name).take(runs, axis=-1) for name in by_run})

    @cached_property
    def centred_slopes(self) -> Array:
        means = self.slopes.sum(axis=1) / np.maximum(self.known.sum(axis=1), 1)
        return (self.slopes - means[:, None]) * self.known

    def warped(self, input_curvatures: Array, curvature: float, power: float) -> Warped:
        steps, (z, log_slope) = input_curvatures[:, None] * self.u, warped_output(self.y, curvature, power)
        v, slopes = np.log1p(steps) / input_curvatures[:, None], self.slopes * (1 + steps) * np.exp(log_slope)
        return Warped(v, z, slopes, 1 + steps, log_slope)
