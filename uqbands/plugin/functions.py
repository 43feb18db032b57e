"""The mean and the bounds as OpenTURNS functions."""

import signal
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import LOWER, UPPER
from uqbands.data.categories import with_known_codes, with_placeholders
from uqbands.data.design import Design
from uqbands.data.table import Table
from uqbands.numerics import derivatives
from uqbands.numerics.arrays import Array

from .pickling import SavedAsBand


def value_names(design: Design, side: int | None) -> list[str]:
    """Name the mean's outputs or, given a side, its bound's."""
    return [name + {None: "", LOWER: "_lower", UPPER: "_upper"}[side] for name in design.output_names]


def finite(values: Array, x: Array) -> Array:
    """Refuse an infinite bound, which OpenTURNS' algorithms cannot use."""
    if not np.isfinite(values).all():
        raise ValueError(
            f"the bound is infinite at {x[np.isfinite(values).all(axis=1).argmin()].tolist()}: the design has too "
            "few runs like it for these service conditions. computeBounds returns such values"
        )
    return values


def allow_interruption() -> None:
    """Put Python's handler of Ctrl-C back. That which OpenTURNS sets during a call crashes if it fires in Python."""
    if (
        threading.current_thread() is threading.main_thread()
        and (handler := signal.getsignal(signal.SIGINT)) is not None
    ):
        signal.signal(signal.SIGINT, handler)


class BandFunction(SavedAsBand):
    """The mean or, given a side, its bound. It never gives NaN, which OpenTURNS would count as safe."""

    def __init__(self, predictor: Predictor, side: int | None = None) -> None:
        design = predictor.design
        super().__init__(predictor, side)
        self.setInputDescription(list(design.input_names))
        self.setOutputDescription(value_names(design, side))

    def _bound(self, x: Array, side: int) -> Array:
        return self.predictor.bound(x, side)

    def _checked(self, x: Array) -> Array:
        design = self.predictor.design
        points = Table(with_placeholders(design.inactive, x), None, "the sample of points").finite()
        return (with_known_codes(points, design.inputs) if design.categories else points).values

    def _values(self, x: Array) -> Array:
        x = self._checked(x)
        return self.predictor.mean(x) if self.side is None else finite(self._bound(x, self.side), x)

    def _exec(self, point: Sequence[float]) -> list[float]:
        allow_interruption()
        return self._values(np.array([point], float))[0].tolist()

    def _exec_sample(self, points: Sequence[Sequence[float]]) -> Array:
        allow_interruption()
        return np.ascontiguousarray(self._values(np.array(points, float).reshape(-1, self.getInputDimension())))

    def _with_a_value(self, point: Sequence[float]) -> Array:
        allow_interruption()
        x = self._checked(np.array([point], float))
        if self.predictor.promise.service is not None:  # no other bound can be infinite
            self._values(x)
        return x[0]

    def _gradient(self, point: Sequence[float]) -> list[Any]:
        return self.predictor.gradient(self._with_a_value(point), self.side).tolist()

    def _hessian(self, point: Sequence[float]) -> list[Any]:
        return self.predictor.hessian(self._with_a_value(point), self.side).tolist()


class SmoothBound(BandFunction):
    side: int

    def _bound(self, x: Array, side: int) -> Array:
        return np.array([self.predictor.smooth_bound(x, side, output) for output in range(self.getOutputDimension())]).T

    def _gradient(self, point: Sequence[float]) -> list[Any]:
        return self.predictor.smooth_derivatives(derivatives.gradient, self._with_a_value(point), self.side).tolist()

    def _hessian(self, point: Sequence[float]) -> list[Any]:
        return self.predictor.smooth_derivatives(derivatives.hessian, self._with_a_value(point), self.side).tolist()
