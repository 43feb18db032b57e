"""Matches whose answer is known: a held-out run's outputs, plus simulated errors, under the model that never saw it.

A run shows the surrogate's error at its own inputs. Where a rehearsal needs other inputs (another prior's, or the
measured conditions), that error is moved there in proportion to the model's width. Nothing is then proven.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import eigh, pinvh

from uqbands.numerics.arrays import Array, Indices

from .estimates import Forecast, of_inputs
from .peaks import Climber
from .surrogate import Surrogate


def _drawn(covariance: Array, count: int, generator: np.random.Generator) -> Array:
    """Draw from a centred normal law, which may be singular and have any units."""
    if np.count_nonzero(covariance) == np.count_nonzero(stds := np.sqrt(covariance.diagonal())):
        return generator.normal(size=(count, len(stds))) * stds
    units = np.where(stds > 0, stds, 1)
    values, vectors = eigh(covariance / np.outer(units, units))
    return generator.normal(size=(count, len(stds))) @ (vectors * np.sqrt(np.maximum(values, 0))).T * stds


def _continued(draws: Array, covariance: Array, cross: Array, stds: Array, generator: np.random.Generator) -> Array:
    """Draw further normal variables, each given these `draws`. `cross` is their covariance with them."""
    if not stds.any():
        return np.zeros((len(draws), len(stds)))
    units = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    weights = cross / units @ pinvh(covariance / np.outer(units, units), rtol=1e-8) / units
    left = np.sqrt(np.maximum(stds**2 - np.vecdot(weights, cross), 0))
    return draws @ weights.T + left * generator.normal(size=(len(draws), len(stds)))


class Rehearsals:
    """One fold's. Each has one of its `runs`, which may be repeated, and its true unknowns as u."""

    def __init__(self, climber: Climber, runs: Indices, truths: Array, seed: int) -> None:
        self.climber, self.likelihood, self.runs, self.truths = climber, climber.likelihood, runs, truths
        surrogate, measurements = self.likelihood.surrogate, self.likelihood.measurements
        self._seed, count = [seed, surrogate.fold], len(runs)
        generator = np.random.default_rng([*self._seed, 0])
        # A run's error spreads over the conditions by a pattern whose mean square is 1.
        self._between = surrogate.between_conditions(measurements.probes.conditions, self.likelihood.plausible)
        patterns = _drawn(self._between, count, generator)
        self._patterns = patterns * np.sign(patterns[:, :1]) / np.sqrt(np.mean(patterns**2, axis=1, keepdims=True))
        self._discrepancies = _drawn(self.likelihood.discrepancy, count, generator)
        noise = _drawn(measurements.covariance, count, generator)
        if freedom := measurements.freedom:  # the true errors may be larger than their estimates, as in Student's law
            noise /= np.sqrt(generator.chisquare(freedom, (count, 1)) / freedom)
        noise += measurements.probes.interpolation_errors(surrogate.design, runs)
        self.measured = measured = self._simulated(surrogate, self._patterns) + self._discrepancies + noise
        self.peaks = climber.peaks(measured)
        self.region_scores = self.likelihood.losses_at(truths, measured) - self.peaks.losses[self.peaks.best]

    def _simulated(self, surrogate: Surrogate, patterns: Array) -> Array:
        """At a run's own inputs, these are its outputs."""
        distinct, places = np.unique(self.runs, return_inverse=True)
        errors = surrogate.standardised_errors(distinct)[places] * patterns[:, surrogate.probes.rows]
        return surrogate.means(self.truths) + surrogate.widths(self.truths) * errors

    @cached_property
    def input_scores(self) -> Array:
        law = self.likelihood.surrogate.law
        return of_inputs(law, self.peaks).scores(law.copula.scores(self.truths))

    def forecast_scores(self, target: Surrogate, forecast: Forecast) -> Array:
        likelihood, probes, generator = self.likelihood, target.probes, np.random.default_rng([*self._seed, 1])
        cross = likelihood.surrogate.between_conditions(probes.conditions, likelihood.plausible)
        patterns = _continued(self._patterns, self._between, cross, np.ones(len(cross)), generator)
        measurements = likelihood.measurements
        cross, stds = measurements.discrepancy(target.design, probes), measurements.tolerances[probes.outputs]
        discrepancies = _continued(self._discrepancies, likelihood.discrepancy, cross, stds, generator)
        return forecast(self.peaks).scores(self._simulated(target, patterns) + discrepancies)
