"""The classic bands round a mean."""

from dataclasses import dataclass

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, FittedMean, Intervals, Mean, Method, Runs


@dataclass(frozen=True, eq=False)
class ConstantModel:
    mean: FittedMean

    def predict(self, x: Array) -> Array:
        return self.mean.predict(x)

    def intervals(self, x: Array) -> Intervals:
        mean, ones = self.mean.predict(x), np.ones(len(x))
        return Intervals(mean, mean, ones, ones)

    def describe(self) -> Facts:
        return self.mean.describe() | {"width": "constant"}


@dataclass(frozen=True, eq=False)
class ScaledModel(ConstantModel):
    def intervals(self, x: Array) -> Intervals:
        mean, deviation = self.mean.with_deviation(x)
        return Intervals(mean, mean, deviation, deviation)

    def describe(self) -> Facts:
        return self.mean.describe() | {"width": "proportional to the mean's deviation"}


@dataclass(frozen=True)
class ConstantWidth(Method):
    """The band ``μ ± t``."""

    def fewest_runs(self, mean: Mean) -> int:
        return 2 if mean.learns else 0

    def fit(self, runs: Runs, mean: Mean, level: float, seed: int) -> ConstantModel:
        return ConstantModel(mean.fit(runs, seed))


@dataclass(frozen=True)
class GPScaled(Method):
    """The band ``μ ± t·σ``, where σ is the Gaussian process's deviation."""

    def resolve_mean(self, mean: Mean | None, default: Mean) -> Mean:
        if mean is not None and not mean.has_deviation:
            raise ValueError(
                "GPScaled needs a mean that gives a deviation, such as GaussianProcess(); "
                "with this one, use ResidualKSoS() or ConstantWidth()"
            )
        return mean or default

    def fewest_runs(self, mean: Mean) -> int:
        return 3 if mean.learns else 0

    def fit(self, runs: Runs, mean: Mean, level: float, seed: int) -> ScaledModel:
        return ScaledModel(mean.fit(runs, seed))
