"""A weighted average of Gaussian processes: the fitted mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.scaling import InputScaling
from uqbands.protocols import Facts, Prediction
from uqbands.storable import storable

from .covariance import Covariance
from .observations import Observations
from .posterior import Posterior, condition


@storable("gp-average")
@dataclass(frozen=True, eq=False)
class Average:
    """Its members, heaviest first, predict `(y − centre)/scale`. Their disagreement adds to the deviation."""

    scaling: InputScaling
    centre: float
    scale: float
    members: tuple[Posterior, ...]
    weights: Array
    left_out: Array  # (2, groups): each training group's scaled mean and deviation, from the other groups

    @classmethod
    def of(cls, covariances: list[Covariance], weights: Array, data: Observations, seed: int) -> Self:
        members, left_out = zip(*(condition(covariance, data, seed) for covariance in covariances), strict=True)
        return cls(data.scaling, data.centre, data.scale, members, weights, np.array(_mix(weights, list(left_out))))

    def predict(self, x: Array) -> Array:
        u = self.scaling(x)
        means = [member.mean(u) for member in self.members]
        return self.centre + self.scale * (means[0] if len(means) == 1 else self.weights @ np.array(means))

    def with_deviation(self, x: Array) -> Prediction:
        u = self.scaling(x)
        return self.in_units(*_mix(self.weights, [member.with_deviation(u) for member in self.members]))

    def in_units(self, mean: Array, deviation: Array) -> Prediction:
        return Prediction(self.centre + self.scale * mean, self.scale * deviation)

    @property
    def noise_deviation(self) -> float:
        """The heaviest member's, in the middle of the output's range."""
        return self.scale * (self.members[0].amplitude * self.members[0].noise) ** 0.5

    def lengthscales(self) -> Array:
        """Return the heaviest member's, in the user's units, for the inputs that vary."""
        return self.scaling.scale * np.exp(-self.members[0].covariance.parameters["rates"])

    def describe(self) -> Facts:
        leader = self.members[0]
        models = [f"{m.covariance.structure} ({w:.0%})" for m, w in zip(self.members, self.weights, strict=True)]
        facts: Facts = {"mean": "Gaussian process", "kernels": "; ".join(models)}
        if not leader.covariance.structure.product:
            facts["lengthscales"] = self.lengthscales().tolist()
        facts["noise deviation"] = self.noise_deviation / float(leader.warp.slope(np.median(self.left_out[0])))
        if leader.sizes is None:
            facts["inducing points"] = len(leader.anchors)
        return facts


@storable("gp-flat")
@dataclass(frozen=True)
class Flat:
    """What is left of a Gaussian process when the training outputs, or the inputs, are all equal."""

    value: float

    def predict(self, x: Array) -> Array:
        return np.full(len(x), self.value)

    def with_deviation(self, x: Array) -> Prediction:
        return Prediction(self.predict(x), np.ones(len(x)))

    def describe(self) -> Facts:
        return {"mean": f"the constant {self.value:g}"}


def _mix(weights: Array, predictions: list[Prediction]) -> Prediction:
    """Return the mixture's mean and deviation."""
    if len(predictions) == 1:
        return predictions[0]
    means, deviations = np.array(predictions).swapaxes(0, 1)
    mean = weights @ means
    return Prediction(mean, np.sqrt(weights @ (deviations**2 + (means - mean) ** 2)))
