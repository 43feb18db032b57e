"""The mean and the bounds as OpenTURNS functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.band import Band
from uqbands.conformal.bounds import Curve
from uqbands.conformal.promise import LOWER, Promise
from uqbands.data.table import Table
from uqbands.numerics import derivatives
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread


def bound_names(band: Band, side: int) -> list[str]:
    return [f"{name}_{'lower' if side == LOWER else 'upper'}" for name in band.design.output_names]


class BandFunction(ot.OpenTURNSPythonFunction):
    """The mean or, given a promise, one side's bound. It never gives NaN, which OpenTURNS would count as safe."""

    def __init__(self, band: Band, promise: Promise | None = None, side: int = LOWER) -> None:
        design = band.design
        super().__init__(len(design.input_names), len(design.output_names))
        self.setInputDescription(list(design.input_names))
        self.setOutputDescription(list(design.output_names) if promise is None else bound_names(band, side))
        self.band, self.side, self.ranges = band, side, np.ptp(design.x, axis=0)
        self.bounds = None if promise is None else band.bounds(promise)

    def __deepcopy__(self, memo: dict[int, Any]) -> "BandFunction":
        """OpenTURNS copies its Python functions at every turn. Nothing here changes, so they can share one."""
        return self

    def _values(self, x: Array) -> Array:
        Table(x, None, "the sample of points").finite()
        if self.bounds is None:
            return self.band.predict(x)
        values = np.array([bounds(x, (self.side,))[0] for bounds in self.bounds]).T
        if not np.isfinite(values).all():
            raise ValueError(
                f"the bound is infinite at {x[np.isfinite(values).all(axis=1).argmin()].tolist()}: the design has too "
                "few runs like it for these service conditions. computeBounds returns such values"
            )
        return values

    def _exec(self, point: Sequence[float]) -> list[float]:
        return self._values(np.array([point], float))[0].tolist()

    def _exec_sample(self, points: Sequence[Sequence[float]]) -> Array:
        with one_blas_thread():
            return np.ascontiguousarray(self._values(np.array(points, float).reshape(-1, len(self.ranges))))

    def _derive(self, rule: Callable[[Curve, Array, Array], Array], point: Sequence[float]) -> Array:
        method = self.band.recipe.method
        if not method.differentiable:
            raise ValueError(f"{type(method).__name__}'s trees are piecewise constant, and have no useful derivatives")
        x = np.array(point, float)
        self._values(x[None, :])  # refuses what has no value
        curves = [output.centre.predict for output in self.band.outputs]
        pieces = curves if self.bounds is None else [bounds.piece(x, self.side) for bounds in self.bounds]
        with one_blas_thread():
            return np.stack([rule(piece, x, self.ranges) for piece in pieces], axis=-1)

    def _gradient(self, point: Sequence[float]) -> list[Any]:
        return self._derive(derivatives.gradient, point).tolist()

    def _hessian(self, point: Sequence[float]) -> list[Any]:
        return self._derive(derivatives.hessian, point).tolist()
