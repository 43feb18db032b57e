"""Models and stacks at the user's points: they read a design's features, and their means keep to its limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from uqbands.data.design import Design
from uqbands.data.inactive import inactive_cells
from uqbands.numerics.arrays import Array, landed
from uqbands.protocols import Facts, Intervals, Model, Stack


@dataclass(frozen=True, eq=False)
class ReadModel:
    design: Design
    output: int
    model: Any
    margins: Array

    def predict(self, x: Array) -> Array:
        values = self.model.predict(self.design.features(x, self.output))
        return landed(values, self.design.limits[:, self.output], self.margins)

    def intervals(self, x: Array) -> Intervals:
        return self.model.intervals(self.design.features(x, self.output))

    def mean_gradient(self, point: Array) -> Array | None:
        features = self.design.features(point[None], self.output)[0]
        gradient = self.model.mean_gradient(features) if hasattr(self.model, "mean_gradient") else None
        return None if gradient is None else _along_inputs(self.design, point, gradient)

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
        return None if gradients is None else Intervals._make(_along_inputs(self.design, point, gradients.table()))


def _along_inputs(design: Design, point: Array, gradients: Array) -> Array:
    return gradients[..., : len(point)] * ~inactive_cells(design.inactive, point[None])[0]


def _has_features(design: Design) -> bool:
    return len(design.encoding.sources) > len(design.inputs) or bool(design.inactive)


def read_model(design: Design, output: int, model: Model, margins: Array | None) -> Model:
    is_limited = np.isfinite(design.limits[:, output]).any()
    margins = np.zeros(2) if margins is None else margins
    return ReadModel(design, output, model, margins) if is_limited or _has_features(design) else model


def read_stack(design: Design, output: int, stack: Stack) -> Stack:
    return ReadStack(design, output, stack) if _has_features(design) else stack
