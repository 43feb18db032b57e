"""The parameters of a process on derivatives, their priors, and where their search starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from uqbands.means.gp.expansion import SlopeKernel
from uqbands.means.gp.fitting.parameters import DEGREES, PRIORS, ROW, Prior
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.warps import STRAIGHT

from .observations import SlopeData, Warped

DIRECTIONS = 6  # of the gradients' active subspace (Constantine, 2015), each with a lengthscale of its own
NOISE_FLOOR, _FIRST_FLOOR = 1e-9, 1e-4  # a search starts with the higher one, under which the likelihood is smooth
_OFF = -30.0  # the logarithm of a part that a structure lacks


class Parameters(NamedTuple):
    """Each is a vector, unconstrained as in `fitting.parameters`. Variances are those of the scaled output."""

    inverse_lengthscale: Array
    direction: Array
    term_weight: Array
    term_inverse_lengthscale: Array
    input_curvature: Array
    slope_noise: Array
    amplitude: Array
    trend: Array
    noise: Array
    curvature: Array
    power: Array


def _rows(start: Array | float, step: float, prior: Prior, fixed: float | None = None) -> Array:
    """Return a start, a typical step and the prior for each value of a parameter, which may be `fixed`."""
    if fixed is not None:
        prior = prior._replace(centre=fixed, low=fixed, high=fixed)
    start = np.atleast_1d(start).clip(prior.low, prior.high)
    return np.column_stack([start, np.tile([step, *prior], (len(start), 1))])


@dataclass(frozen=True, eq=False)
class SlopeModel:
    """A structure, and its parameters as one vector, with a row of `_rows` for each."""

    structure: Structure
    subspace: Array  # (directions, d)
    noise_units: Array  # of each input's derivatives
    table: Array
    ends: Array  # of each parameter in the vector
    vector: Array
    floor: float
    loss: float = np.inf

    @classmethod
    def of(cls, structure: Structure, data: SlopeData, inverse_lengthscale: float) -> Self:
        """An input starts out as important as its derivatives are varied."""
        count, has_slopes = len(data.u), data.known.any(axis=1)
        spreads = np.sqrt((data.centred_slopes**2).sum(axis=1) / np.maximum(data.known.sum(axis=1), 1)) + 1e-6
        spreads = np.where(has_slopes, spreads, spreads[has_slopes].mean())
        variance = (spreads @ spreads + 1e-4) / min(inverse_lengthscale**4, inverse_lengthscale**2)
        shares, zeros, small = spreads / np.linalg.norm(spreads), np.zeros(count), 0.3 / count**0.5
        vectors, sizes, _ = np.linalg.svd(data.centred_slopes, full_matrices=False)
        subspace = (vectors * sizes / (np.linalg.norm(sizes) or 1.0)).T[
            : DIRECTIONS * (structure.oblique and count > 1)
        ]
        lengthscale = PRIORS[ROW.inverse_lengthscale]._replace(centre=-np.log(2 * count) / 2)
        terms, warps = structure.additive, structure.warps_output
        rows = Parameters(
            inverse_lengthscale=_rows(np.log(inverse_lengthscale * shares), 1, lengthscale),
            direction=_rows(np.full(len(subspace), np.log(inverse_lengthscale)), 1, Prior(0, 2)),
            term_weight=_rows(np.log(0.3 * spreads**2), 2, PRIORS[ROW.term_weight], None if terms else _OFF),
            term_inverse_lengthscale=_rows(zeros, 0.6, PRIORS[ROW.term_inverse_lengthscale], None if terms else 0),
            input_curvature=_rows(zeros, 0.2, PRIORS[ROW.input_curvature], None if structure.warps_inputs else 0),
            slope_noise=_rows(zeros - 4, 3, PRIORS[ROW.noise]),
            amplitude=_rows(np.log(variance / 2), 1, Prior(0, 3)),
            trend=_rows(0, 3, Prior(0, 3, -6, 5), None if structure.linear else _OFF),
            noise=_rows(-6, 3, PRIORS[ROW.noise]),
            curvature=_rows(0.01, small, PRIORS[ROW.curvature], None if warps else 0),
            power=_rows(0.01, 2 * small, PRIORS[ROW.power], None if warps else 1),
        )
        table, ends = np.vstack(rows), np.cumsum([len(part) for part in rows])
        return cls(structure, subspace, spreads**2 + 1e-3 * np.mean(spreads**2), table, ends, table[:, 0], _FIRST_FLOOR)

    def split(self, vector: Array) -> Parameters:
        return Parameters(*(vector[start:end] for start, end in zip([0, *self.ends], self.ends, strict=False)))

    def at(self, vector: Array) -> Self:
        return replace(self, vector=vector)

    @cached_property
    def parameters(self) -> Parameters:
        return self.split(self.vector)

    @cached_property
    def kernel(self) -> SlopeKernel:
        own = self.parameters
        return SlopeKernel(
            name=self.structure.kernel,
            amplitude=float(np.exp(own.amplitude[0])),
            inverse_lengthscales=np.exp(own.inverse_lengthscale),
            directions=np.exp(own.direction)[:, None] * self.subspace,
            term_weights=np.exp(own.term_weight),
            term_inverse_lengthscales=np.exp(own.term_inverse_lengthscale),
            trend=float(np.exp(own.trend[0])),
        )

    @property
    def slope_noises(self) -> Array:
        return np.exp(self.parameters.slope_noise) * self.noise_units

    @cached_property
    def warps(self) -> tuple[Array, float, float]:
        """The inputs' curvatures, then the output's and its power."""
        own = self.parameters
        values = np.concatenate([np.tanh(own.input_curvature), np.tanh(own.curvature), own.power])
        values[np.abs(values) < STRAIGHT] = STRAIGHT
        return values[:-2], float(values[-2]), float(values[-1])

    def warped(self, data: SlopeData) -> Warped:
        return data.warped(*self.warps)

    def prior_loss(self) -> tuple[float, Array]:
        """Also return its gradient."""
        centres, scales = self.table[:, 2:4].T
        offsets = (self.vector - centres) / scales
        loss = (DEGREES + 1) / 2 * np.log1p(offsets**2 / DEGREES).sum()
        return float(loss), (DEGREES + 1) * offsets / (scales * (DEGREES + offsets**2))
