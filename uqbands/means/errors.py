"""Runs with known standard errors: a new run's deviation adds its own error to the mean's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, FittedMean, Lesson, Mean, Prediction, Runs

from .gp.links import AnyStack

_TRUST = 0.4  # how far a process's deviation is usually off, as a logarithm
_LOG_SCALES = np.linspace(-4, 4, 81)


def with_errors(prediction: Prediction, scale: Array | float, errors: Array) -> Prediction:
    return Prediction(prediction.mean, np.hypot(scale * prediction.std, errors))


@dataclass(frozen=True, eq=False)
class NoisyMean:
    """The last feature is the standard error."""

    mean: FittedMean
    scale: float

    def predict(self, x: Array) -> Array:
        return self.mean.predict(x)

    def predict_with_std(self, x: Array) -> Prediction:
        return with_errors(self.mean.predict_with_std(x), self.scale, x[:, -1])

    def describe(self) -> Facts:
        return self.mean.describe() | {"standard errors": "known for each run, and added to the deviation"}


@dataclass(frozen=True, eq=False)
class NoisyStack:
    processes: AnyStack
    scales: Array

    def predict(self, x: Array) -> Array:
        return self.processes.predict(x)

    def predict_with_std(self, x: Array) -> Prediction:
        return with_errors(self.processes.predict_with_std(x), self.scales[:, None], x[:, -1])

    def mean_gradient(self, point: Array, model: int) -> Array:
        return self.processes.mean_gradient(point, model)

    def gradients(self, point: Array, model: int) -> tuple[Array, Array]:
        (mean, own), gradients = self.processes.gradients(point, model)
        std = np.hypot(self.scales[model] * own, point[-1])
        return np.array([mean, std]), gradients * [[1], [self.scales[model] ** 2 * own / std]]


def _likeliest_scale(residuals: Array, stds: Array, errors: Array, trust: float) -> float:
    """Return s such that residuals over `hypot(s·deviation, error)` are alike, for precise runs and for noisy ones."""
    variances = (np.exp(_LOG_SCALES)[:, None] * stds) ** 2 + errors**2
    squares = residuals**2 / variances
    # The stated errors may all be off by one factor too, which calibration makes good. Tails are a Student law's.
    factors = np.exp(np.linspace(-1, 2, 13))[:, None]
    losses = np.array([3 * np.log1p(squares / (4 * factor**2)).sum(axis=1) for factor in factors])
    losses += (
        np.log(variances).sum(axis=1) / 2 + len(errors) * np.log(factors) + 2.5 * np.log1p(np.log(factors) ** 2 / 0.1)
    )
    losses += ((_LOG_SCALES + np.log(factors)) / trust) ** 2 / 2
    weights = np.exp(losses.min() - losses).sum(axis=0)
    return float(np.exp(weights @ _LOG_SCALES / weights.sum()))


@dataclass(frozen=True, eq=False)
class WithErrors(Mean):
    mean: Mean

    @property
    def learns(self) -> bool:
        return self.mean.learns

    @property
    def has_std(self) -> bool:
        return self.mean.has_std

    @property
    def shares(self) -> bool:
        return self.mean.shares

    def before_folds(self, seed: int) -> None:
        self.mean.before_folds(seed)

    def prepare(self, outputs: Sequence[Runs], seed: int) -> list[Lesson]:
        return [own._replace(mean=replace(self, mean=own.mean)) for own in self.mean.prepare(outputs, seed)]

    def fit(self, runs: Runs, seed: int) -> NoisyMean:
        fitted = self.mean.fit(runs, seed)
        if runs.errors is None or not len(runs.y):
            return NoisyMean(fitted, 1.0)
        means, stds = self.mean.held_out(fitted, runs, seed)
        # Without a deviation of its own, a mean's is taken in the unit of its typical error.
        unit, trust = (1.0, _TRUST) if self.has_std else (float(np.abs(runs.y - means).mean()) / 2 or 1.0, 1.5)
        return NoisyMean(fitted, unit * _likeliest_scale(runs.y - means, unit * stds, runs.errors, trust))

    def held_out(self, fitted: NoisyMean, runs: Runs, seed: int) -> Prediction:
        assert runs.errors is not None
        return with_errors(self.mean.held_out(fitted.mean, runs, seed), fitted.scale, runs.errors)


def without_errors(fitted: FittedMean) -> FittedMean:
    return fitted.mean if isinstance(fitted, NoisyMean) else fitted
