"""Runs with known standard errors: a new run's deviation adds its own error to the mean's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, FittedMean, Mean, MeanFit, Prediction, Runs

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

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        return [self._with_errors(fit) for fit in self.mean.fit(outputs, seed)]

    def _with_errors(self, fit: MeanFit) -> MeanFit:
        if (errors := fit.runs.errors) is None or not len(errors):
            return replace(fit, mean=NoisyMean(fit.mean, 1.0))
        held_out = fit.cross_validate()
        residuals = fit.runs.y - held_out.mean
        # Without a standard deviation of its own, a mean's is taken in the unit of its typical error.
        unit, trust = (1.0, _TRUST) if self.has_std else (float(np.abs(residuals).mean()) / 2 or 1.0, 1.5)
        scale = unit * _likeliest_scale(residuals, unit * held_out.std, errors, trust)
        noisy = partial(with_errors, held_out, scale, errors)
        return replace(fit, mean=NoisyMean(fit.mean, scale), cross_validate=noisy, reweight=None)


def without_errors(fitted: FittedMean) -> FittedMean:
    return fitted.mean if isinstance(fitted, NoisyMean) else fitted
