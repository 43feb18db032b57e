"""A fitted band on a field."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.domain import DomainWatch
from uqbands.conformal.guarantee import Guarantee, guarantee_of
from uqbands.conformal.promise import LOWER, UPPER
from uqbands.data.options import check_count
from uqbands.data.table import Names, meant_output
from uqbands.fields import derived
from uqbands.fields.predictor import FieldPredictor
from uqbands.numerics.arrays import Array, Mask
from uqbands.plugin.samples import draw_inputs, to_sample
from uqbands.plugin.saving import band_bytes, band_from_bytes, write_band
from uqbands.reporting import fields as drawing
from uqbands.reporting.graphs import grid
from uqbands.storage.atomic import PathLike
from uqbands.studies.exceedance import exceedance
from uqbands.studies.propagation import MOST_POINTS, Propagation

from .meshes import mesh_of, process_sample

Component = int | str | None
_KEEP: Any = object()


def _names(names: Names, side: int | None) -> Names:
    return tuple(name + {None: "", LOWER: "_lower", UPPER: "_upper"}[side] for name in names)


class _FieldFunction(ot.OpenTURNSPythonPointToFieldFunction):
    def __init__(self, result: FieldBandResult, side: int | None) -> None:
        design, names = result.predictor.design, _names(result.predictor.curves.components, side)
        super().__init__(len(design.inputs), result.getMesh(), len(names))
        self.setInputDescription(list(design.input_names))
        self.setOutputDescription(list(names))
        self._result, self._side = result, side

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # OpenTURNS copies its Python functions at every turn

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._result, self._side)

    def _exec(self, point: Sequence[float]) -> Array:
        predictor = self._result.predictor
        x = predictor.scalar.points(np.array([point], float)).values
        return (predictor.mean(x) if self._side is None else predictor.bounds(x)[2 * self._side])[0]


class FieldBandResult:
    """A surrogate of a field with its calibrated band. `FieldBandAlgorithm` and `load` return one.

    A `component` is given by its number or its name, and is needed if there are several. The maximum and the other
    derived quantities come as Samples of three columns: the lower bound, the estimate and the upper bound. Their bounds
    are those of the whole-field band, so they all hold together at its level.
    """

    def __init__(self, predictor: FieldPredictor) -> None:
        self.predictor, self._watch = predictor, DomainWatch(predictor.scalar)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, band_bytes(self.predictor.band, self.predictor.promise)

    def __repr__(self) -> str:
        return drawing.summary(self.predictor)

    @cached_property
    def _mesh(self) -> ot.Mesh:
        return mesh_of(self.predictor.curves)

    def _points(self, X: Any) -> Array:
        points = self.predictor.scalar.points(X)
        self._watch.check(points)
        self._watch.warn()
        return points.values

    def _component(self, component: Component) -> int:
        return meant_output(component, self.predictor.curves.components, "component")

    def getMesh(self) -> ot.Mesh:
        """Return the mesh of the fields."""
        return ot.Mesh(self._mesh)

    def getLevel(self) -> float:
        """Return the level that other methods use when given none."""
        return self.predictor.promise.level

    def getGuarantee(self, level: float | None = None) -> Guarantee:
        """Return what is promised, and under which assumptions."""
        return guarantee_of(self.predictor.at(level).scalar)

    def getSuspectRuns(self) -> ot.Indices:
        """Return the row numbers of the training runs whose fields look bad."""
        return ot.Indices(self.predictor.suspect_rows().tolist())

    def getCategories(self) -> dict[str, dict[Any, float]]:
        """Return the codes that the functions use, by input and then by category."""
        return {column.name: column.codes for column in self.predictor.design.categories.values()}

    def isOutsideDomain(self, X: Any) -> Mask:
        """Mark the points that are far from the runs, or likely to crash."""
        return self.predictor.scalar.outside(self.predictor.scalar.points(X).values)

    def getMetaModel(self) -> ot.PointToFieldFunction:
        """Return the mean."""
        return ot.PointToFieldFunction(_FieldFunction(self, None))

    def getLowerBound(self, level: float | None = None) -> ot.PointToFieldFunction:
        """Return the lower bound."""
        return self._bound(LOWER, level)

    def getUpperBound(self, level: float | None = None) -> ot.PointToFieldFunction:
        """Return the upper bound."""
        return self._bound(UPPER, level)

    def _bound(self, side: int, level: float | None) -> ot.PointToFieldFunction:
        if side not in self.predictor.scalar.sides:
            raise ValueError(
                f"this band has only its {self.predictor.promise.side} bound: use recalibrate(side='both')"
            )
        return ot.PointToFieldFunction(_FieldFunction(self.recalibrate(level=level), side))

    def computeBounds(self, X: Any, level: float | None = None) -> tuple[ot.ProcessSample, ot.ProcessSample]:
        """Return the lower and the upper bounds at the points `X`, at any level and with no refit."""
        values, names = self.predictor.at(level).bounds(self._points(X)), self.predictor.curves.components
        lower, upper = (process_sample(self._mesh, values[2 * side], _names(names, side)) for side in (LOWER, UPPER))
        return lower, upper

    def recalibrate(
        self,
        *,
        level: float | None = None,
        side: str | None = None,
        confidence: float | None = _KEEP,
        pointwise: bool | None = None,
    ) -> FieldBandResult:
        """Return the same fit under another promise. The options not given are kept."""
        given = {"level": level, "side": side, "simultaneous": None if pointwise is None else not pointwise}
        changes = {name: value for name, value in given.items() if value is not None}
        return FieldBandResult(
            self.predictor.under(**changes, **({} if confidence is _KEEP else {"confidence": confidence}))
        )

    def _derived(
        self, name: str, X: Any, level: float | None, component: Component, quantity: derived.Quantity
    ) -> ot.Sample:
        values = derived.bounded(self.predictor.at(level), self._points(X), self._component(component), quantity)
        return to_sample(values, [f"{name}_lower", name, f"{name}_upper"])

    def computeMaximum(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the largest value over the nodes."""
        return self._derived("maximum", X, level, component, lambda fields: fields.max(axis=-1))

    def computeMinimum(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the smallest value over the nodes."""
        return self._derived("minimum", X, level, component, lambda fields: fields.min(axis=-1))

    def computeIntegral(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the integral over the mesh, of the field that is linear between its nodes."""
        return self._derived("integral", X, level, component, derived.integral(self.predictor.curves, is_mean=False))

    def computeAverage(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound that integral over the mesh's length, area or volume."""
        return self._derived("average", X, level, component, derived.integral(self.predictor.curves, is_mean=True))

    def computeFirstPassage(
        self, X: Any, limit: float, level: float | None = None, *, fails: str = "above", component: Component = None
    ) -> ot.Sample:
        """Bound the first time that a curve passes a limit, "above" or "below". It is infinite if it never does."""
        return self._derived("passage", X, level, component, derived.first_passage(self.predictor.curves, limit, fails))

    def computeFailureProbability(
        self,
        threshold: float,
        distribution: ot.Distribution,
        *,
        fails: str = "above",
        component: Component = None,
        confidence: float = 0.95,
        size: int = 10_000,
        seed: int = 0,
    ) -> Propagation:
        """Estimate, bracket and bound the probability that the field passes a threshold anywhere.

        The options are those of `BandResult.computeFailureProbability`.
        """
        check_count("size", size, 100, MOST_POINTS)
        points = draw_inputs(self.predictor.design, distribution, size, seed)
        return exceedance(self.predictor, self._component(component), threshold, fails, points, confidence)

    def draw(
        self, point: Any, truth: Any = None, level: float | None = None, *, component: Component = None
    ) -> ot.Graph | ot.GridLayout:
        """Draw the band at one point, with the simulator's own field there if it is given.

        On a 2-d mesh these are maps of the mean, the width and the misses.
        """
        x, curves, place = self._points(point), self.predictor.curves, self._component(component)
        if len(x) != 1:
            raise ValueError(f"a band is drawn at one point; got {len(x)}")
        if truth is not None:
            truth = np.asarray(truth.getValues() if isinstance(truth, ot.Field) else truth, float)
            if truth.size != curves.values.shape[1]:
                raise ValueError(f"truth must be one field of {curves.shape} nodes and components; got {truth.shape}")
            truth = truth.reshape(curves.shape)[:, place]
        predictor = self.predictor.at(level)
        return grid(drawing.band_graphs(predictor, place, predictor.bounds(x)[:, 0, :, place], truth))

    def save(self, path: PathLike) -> None:
        """Write the band to one file, without pickle."""
        write_band(path, self.predictor.band, self.predictor.promise)


def _unpickled(content: bytes, users_objects: dict[str, Any]) -> FieldBandResult:
    return FieldBandResult(FieldPredictor(*band_from_bytes(content, users_objects)))
