"""The classic bands around a mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from uqbands.means.errors import RescaledMean, RescaledStack, unscaled
from uqbands.means.gp.average import Average
from uqbands.means.gp.links import AnyStack, stacked
from uqbands.means.gp.pooling import pooled
from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, FittedMean, Intervals, Mean, MeanFit, Method, OneByOne, Runs, Stack


@dataclass(frozen=True, eq=False)
class AroundMean:
    mean: FittedMean

    def predict(self, x: Array) -> Array:
        return self.mean.predict(x)

    @property
    def process(self) -> Average | None:
        """None if the mean is the user's own."""
        return process if isinstance(process := unscaled(self.mean), Average) else None

    def mean_gradient(self, point: Array) -> Array | None:
        return None if self.process is None else self.process.gradient(point)

    def pooled(self, folds: Sequence[AroundMean], x: Array) -> Self:
        if self.process is None:
            return self
        process = pooled(self.process, [fold.process for fold in folds if fold.process], x)
        return replace(self, mean=replace(self.mean, mean=process) if isinstance(self.mean, RescaledMean) else process)


def stack_of_processes(models: Sequence[AroundMean]) -> AnyStack | RescaledStack | None:
    """Return None if the means are the user's own."""
    if not (processes := [model.process for model in models if model.process]):
        return None
    scales = [model.mean.scale for model in models if isinstance(model.mean, RescaledMean)]
    return RescaledStack(stacked(processes), np.array(scales)) if scales else stacked(processes)


class ConstantModel(AroundMean):
    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return Intervals.unlimited(self.mean.predict(x), np.ones(len(x)))

    def describe(self) -> Facts:
        return self.mean.describe() | {"width": "constant"}


class ScaledModel(AroundMean):
    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return Intervals.unlimited(*self.mean.predict_with_std(x).with_errors(errors))

    def describe(self) -> Facts:
        return self.mean.describe() | {"width": "the mean's own uncertainty"}


@dataclass(frozen=True, eq=False)
class _Stack:
    processes: Any
    is_scaled: bool

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        if self.is_scaled:
            return Intervals.unlimited(*self.processes.predict_with_std(x).with_errors(errors))
        return Intervals.unlimited(mean := self.processes.predict(x), np.ones(mean.shape))

    def gradients(self, point: Array, model: int) -> Intervals:
        mean, std = self.processes.gradients(point, model)[1]
        return Intervals(mean, mean, self.is_scaled * std, self.is_scaled * std)


class _Classic(Method):
    is_centred = is_thread_safe = True

    def stack(self, models: Sequence[Any]) -> Stack:
        processes = stack_of_processes(models)
        return OneByOne(models) if processes is None else _Stack(processes, isinstance(models[0], ScaledModel))


@dataclass(frozen=True)
class ConstantWidth(_Classic):
    """The band ``μ ± t``."""

    scores_have_units = True

    def fewest_runs(self, mean: Mean) -> int:
        return 2 if mean.learns else 0

    def fit(self, runs: Runs, base: MeanFit, level: float, seed: int) -> ConstantModel:
        return ConstantModel(base.mean)


@dataclass(frozen=True)
class GPScaled(_Classic):
    """The band ``μ ± t·σ``, where σ is the Gaussian process's standard deviation."""

    takes_errors = True

    def resolve_mean(self, mean: Mean | None, default: Mean) -> Mean:
        if mean is not None and not mean.has_std:
            raise ValueError(
                "GPScaled needs a mean that gives a standard deviation, such as GaussianProcess(); "
                "with this one, use ResidualKSoS() or ConstantWidth()"
            )
        return mean or default

    def fewest_runs(self, mean: Mean) -> int:
        return 3 if mean.learns else 0

    def fit(self, runs: Runs, base: MeanFit, level: float, seed: int) -> ScaledModel:
        return ScaledModel(base.mean)
