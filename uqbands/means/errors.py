"""Runs with known standard errors. A new run's variance is the mean's, rescaled, plus its squared error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, FittedMean, Mean, MeanFit, Prediction, Runs

from .gp.links import AnyStack

# The prior standard deviation of a scale's logarithm: for a process's standard deviation, and for a rough guess at one.
_PRIOR_STD, VAGUE_PRIOR_STD = 0.4, 1.5
_LOG_SCALES = np.linspace(-4, 4, 81)


@dataclass(frozen=True, eq=False)
class RescaledMean:
    """Its standard deviation is that of the noise-free value. A method adds each run's standard error."""

    mean: FittedMean
    scale: float

    def predict(self, x: Array) -> Array:
        return self.mean.predict(x)

    def predict_with_std(self, x: Array) -> Prediction:
        mean, std = self.mean.predict_with_std(x)
        return Prediction(mean, self.scale * std)

    def describe(self) -> Facts:
        return self.mean.describe() | {"standard errors": "known for each run, and added to the standard deviation"}


@dataclass(frozen=True, eq=False)
class RescaledStack:
    processes: AnyStack
    scales: Array

    def predict_with_std(self, x: Array) -> Prediction:
        means, stds = self.processes.predict_with_std(x)
        return Prediction(means, self.scales[:, None] * stds)

    def gradients(self, point: Array, model: int) -> tuple[Array, Array]:
        (values, gradients), factors = self.processes.gradients(point, model), np.array([1, self.scales[model]])
        return factors * values, factors[:, None] * gradients


def likeliest_scale(residuals: Array, stds: Array, errors: Array, prior_std: float = _PRIOR_STD) -> float:
    """Return s such that residuals over `hypot(s·std, error)` are alike, for precise runs and for noisy ones."""
    variances = (np.exp(_LOG_SCALES)[:, None] * stds) ** 2 + errors**2
    squares = residuals**2 / variances
    # The stated errors may all be off by one factor too, which calibration makes good. Tails are a Student law's.
    factors = np.exp(np.linspace(-1, 2, 13))[:, None]
    losses = np.array([3 * np.log1p(squares / (4 * factor**2)).sum(axis=1) for factor in factors])
    factor_prior = 2.5 * np.log1p(np.log(factors) ** 2 / 0.1)
    losses += np.log(variances).sum(axis=1) / 2 + len(errors) * np.log(factors) + factor_prior
    losses += ((_LOG_SCALES + np.log(factors)) / prior_std) ** 2 / 2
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

    @property
    def is_thread_safe(self) -> bool:
        return self.mean.is_thread_safe

    def why_no_gradients(self) -> str | None:
        return self.mean.why_no_gradients()

    def before_folds(self, seed: int) -> None:
        self.mean.before_folds(seed)

    def head_start(self, runs: Runs, fits: int, seed: int) -> Sequence[Any]:
        return self.mean.head_start(runs, fits, seed)

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        return [self._with_errors(fit) for fit in self.mean.fit(outputs, seed)]

    def _with_errors(self, fit: MeanFit) -> MeanFit:
        if (errors := fit.runs.errors) is None or not len(errors):
            return replace(fit, mean=RescaledMean(fit.mean, 1.0))
        means, stds = fit.cross_validate()
        residuals = fit.runs.y - means
        # A mean that gives no standard deviation is taken to have half its mean absolute residual.
        unit = 1.0 if self.has_std else float(np.abs(residuals).mean()) / 2 or 1.0
        scale = unit * likeliest_scale(residuals, unit * stds, errors, _PRIOR_STD if self.has_std else VAGUE_PRIOR_STD)
        held_out = Prediction(means, scale * stds).with_errors(errors)
        return replace(fit, mean=RescaledMean(fit.mean, scale), cross_validate=lambda: held_out, reweight=None)


def unscaled(fitted: FittedMean) -> FittedMean:
    return fitted.mean if isinstance(fitted, RescaledMean) else fitted
