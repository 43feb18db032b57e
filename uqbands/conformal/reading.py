"""Models and stacks at the user's points: they read a design's features, and their means keep to its limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uqbands.data.design import Design
from uqbands.numerics.arrays import Array, clamp
from uqbands.protocols import Facts, Intervals, Model, Stack


@dataclass(frozen=True, eq=False)
class ReadModel:
    design: Design
    output: int
    model: Any

    def predict(self, x: Array) -> Array:
        return clamp(self.model.predict(self.design.features(x, self.output)), *self.design.limits[:, self.output])

    def intervals(self, x: Array) -> Intervals:
        return self.model.intervals(self.design.features(x, self.output))

    def mean_gradient(self, point: Array) -> Array | None:
        features = self.design.features(point[None], self.output)[0]
        gradient = self.model.mean_gradient(features) if hasattr(self.model, "mean_gradient") else None
        return None if gradient is None else gradient[: len(point)]

    def describe(self) -> Facts:
        return self.model.describe()


@dataclass(frozen=True, eq=False)
class ReadStack:
    design: Design
    output: int
    stack: Stack

    def intervals(self, x: Array) -> Intervals:
        return self.stack.intervals(self.design.features(x, self.output))

    def gradients(self, point: Array, model: int) -> Intervals | None:
        gradients = self.stack.gradients(self.design.features(point[None], self.output)[0], model)
        return None if gradients is None else Intervals._make(gradients.table()[:, : len(point)])


def _has_features(design: Design) -> bool:
    return len(design.encoding.sources) > len(design.inputs)


def read_model(design: Design, output: int, model: Model) -> Model:
    is_limited = np.isfinite(design.limits[:, output]).any()
    return ReadModel(design, output, model) if is_limited or _has_features(design) else model


def read_stack(design: Design, output: int, stack: Stack) -> Stack:
    return ReadStack(design, output, stack) if _has_features(design) else stack
