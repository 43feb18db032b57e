"""The likelihood of measurements z under one model: z = μ(u) + error, of covariance N + s(u)²·C.

N holds the errors of the measurements, of the simulator and of any interpolation. C is the covariance of the
surrogate's typical error, and s follows its widths. In one basis N is the identity and C is diagonal, so no point needs
a factorisation of its own.
A surrogate's errors have heavy tails, so s is also multiplied by a random factor.
"""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.linalg import eigh

from uqbands.numerics.arrays import Array

from .measurements import Measurements
from .surrogate import USUAL_COST, Surrogate

_FACTORS, _CHANCES = (0.5, 1, 2, 4), (0.3, 0.45, 0.2, 0.05)
_TYPICAL_POINTS = 128
_GAUGED_OUTPUTS = 4  # a costly surrogate's s follows the widths of only those whose errors matter most


class Likelihood:
    """`plausible` is a sample of the unknowns that matter: at first, of the prior."""

    def __init__(self, surrogate: Surrogate, measurements: Measurements, plausible: Array) -> None:
        self.surrogate, self.plausible = surrogate, plausible
        self.typical = np.sqrt(np.mean(surrogate.widths(plausible[:_TYPICAL_POINTS]) ** 2, axis=0))
        self._correlation = surrogate.correlation(surrogate, plausible)
        (units, relative), outputs = self._diagonalise(measurements), measurements.probes.outputs
        leading = np.argsort(-np.bincount(outputs, relative**2), kind="stable")[:_GAUGED_OUTPUTS]
        gauged = np.isin(outputs, leading) | (surrogate.cost <= USUAL_COST)
        self._gauge = surrogate if gauged.all() else surrogate.at(measurements.probes[gauged])
        self._gauge_units = units[gauged] * np.linalg.norm(relative[gauged])

    def _diagonalise(self, measurements: Measurements) -> tuple[Array, Array]:
        """Find the basis for these measurements' N. Return the roots of its diagonal, and the widths over those."""
        self.measurements = measurements
        self.discrepancy = measurements.discrepancy(self.surrogate.design, measurements.probes)
        noise = measurements.covariance + self.discrepancy + self.surrogate.interpolation_covariance
        relative = self.typical / (units := np.sqrt(noise.diagonal()))
        eigenvalues, basis = eigh(self._correlation * np.outer(relative, relative), noise / np.outer(units, units))
        self._eigenvalues, self.basis = np.maximum(eigenvalues, 0), basis / units[:, None]
        return units, relative

    @property
    def log_determinant(self) -> float:
        """That of N, which `losses` leave out."""
        return -2 * float(np.linalg.slogdet(self.basis)[1])

    def tolerating(self, tolerances: Array) -> Self:
        (tolerant := copy(self))._diagonalise(replace(self.measurements, tolerances=tolerances))
        return tolerant

    def without_surrogate_error(self) -> Self:
        (trusting := copy(self))._eigenvalues = np.zeros_like(self._eigenvalues)
        return trusting

    def means(self, u: Array) -> Array:
        """Return μ(u) in the basis."""
        return self.surrogate.means(u) @ self.basis

    def scales(self, u: Array) -> Array:
        """Return s(u)."""
        return np.linalg.norm(self._gauge.widths(u) / self._gauge_units, axis=1)

    def variances(self, scales: Array) -> Array:
        """Return the covariance's diagonal in the basis."""
        return 1 + scales[..., None] ** 2 * self._eigenvalues

    def losses(self, residuals: Array, scales: Array) -> Array:
        """Return minus twice the log-likelihood, from residuals in the basis."""
        squares, each = residuals**2, (self.variances(factor * scales) for factor in _FACTORS)
        losses = np.array([(squares / variances + np.log(variances)).sum(axis=-1) for variances in each])
        return -2 * np.logaddexp.reduce((np.log(_CHANCES) - losses.T / 2).T)

    def losses_at(self, u: Array, measured: Array) -> Array:
        """`measured` is one vector, or one for each point."""
        return self.losses(measured @ self.basis - self.means(u), self.scales(u))
