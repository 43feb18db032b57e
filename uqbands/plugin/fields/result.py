"""A fitted band on a field."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.band import Band
from uqbands.conformal.cautions import DomainWatch
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import LOWER, UPPER, Promise
from uqbands.data.outputs import failing_sign
from uqbands.data.table import chosen_output
from uqbands.fields import derived
from uqbands.numerics.arrays import Array
from uqbands.plugin.base.result import KEEP, CalibratedBand
from uqbands.plugin.functions import allow_interruption, finite, value_names
from uqbands.plugin.samples import to_sample
from uqbands.plugin.saving import band_bytes, band_from_bytes
from uqbands.reporting.fields import band_graphs
from uqbands.reporting.graphs import grid
from uqbands.studies.extreme import Extreme
from uqbands.studies.propagation import Propagation

from .meshes import process_sample, to_mesh

Component = int | str | None


class _FieldFunction(ot.OpenTURNSPythonPointToFieldFunction):
    def __init__(self, result: FieldBandResult, side: int | None) -> None:
        design = result.predictor.design
        super().__init__(len(design.inputs), result.getMesh(), len(design.output_names))
        self.setInputDescription(list(design.input_names))
        self.setOutputDescription(value_names(design, side))
        self._result, self._side = result, side

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # OpenTURNS copies its Python functions at every turn

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._result, self._side)

    def _exec(self, point: Sequence[float]) -> Array:
        allow_interruption()
        x = (predictor := self._result.predictor).points(np.array([point], float)).values
        cells = predictor.mean(x) if self._side is None else finite(predictor.bound(x, self._side), x)
        return np.ascontiguousarray(predictor.design.response.shaped(cells[0]))


class FieldBandResult(CalibratedBand):
    """A surrogate of a field with its calibrated band. `FieldBandAlgorithm` and `load` return one.

    The bounds of the maximum and of the other derived quantities follow from the band on whole fields, so they all
    hold together at its level. If the runs had standard errors, they are for the noise-free field.
    """

    def __init__(self, band: Band, promise: Promise) -> None:
        assert band.design.response.mesh is not None
        self.predictor, self._mesh = Predictor(band, promise), band.design.response.mesh
        self._watch = DomainWatch(self.predictor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, band_bytes(self.predictor.band, self.predictor.promise)

    @cached_property
    def _ot_mesh(self) -> ot.Mesh:
        return to_mesh(self._mesh)

    def _component(self, component: Component) -> int:
        return chosen_output(component, self.predictor.design.output_names, "component")

    def getMesh(self) -> ot.Mesh:
        """Return the mesh of the fields.

        Returns
        -------
        ot.Mesh
            A copy.
        """
        return ot.Mesh(self._ot_mesh)

    def getMetaModel(self) -> ot.PointToFieldFunction:
        """Return the mean as a function.

        Returns
        -------
        ot.PointToFieldFunction
            From d inputs to a field.
        """
        return ot.PointToFieldFunction(_FieldFunction(self, None))

    def getLowerBound(self, level: float | None = None) -> ot.PointToFieldFunction:
        """Return the lower bound as a function.

        Parameters
        ----------
        level : float, optional
            The coverage. By default the band's.

        Returns
        -------
        ot.PointToFieldFunction
            From d inputs to a field of bounds.
        """
        return self._bound(LOWER, level)

    def getUpperBound(self, level: float | None = None) -> ot.PointToFieldFunction:
        """Return the upper bound as a function.

        Parameters
        ----------
        level : float, optional
            The coverage. By default the band's.

        Returns
        -------
        ot.PointToFieldFunction
            From d inputs to a field of bounds.
        """
        return self._bound(UPPER, level)

    def _bound(self, side: int, level: float | None) -> ot.PointToFieldFunction:
        predictor = self._with_side(side, level)
        return ot.PointToFieldFunction(_FieldFunction(FieldBandResult(predictor.band, predictor.promise), side))

    def computeBounds(
        self, X: Any, level: float | None = None, standard_errors: Any = None
    ) -> tuple[ot.ProcessSample, ot.ProcessSample]:
        """Return the bounds at some points, at any level and with no refit.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.
        standard_errors : float or array_like, optional
            Those of the new runs, in a shape that `FieldBandAlgorithm` takes, if the band's runs had some. Without them
            the band is for the noise-free field.

        Returns
        -------
        lower, upper : ot.ProcessSample of m fields
            The side that a one-sided band leaves open is infinite, or at its physical limit.
        """
        lower, upper = self._bounds(self._watched(X), level, standard_errors)
        names = [value_names(self.predictor.design, side) for side in (LOWER, UPPER)]
        return process_sample(self._ot_mesh, lower, names[LOWER]), process_sample(self._ot_mesh, upper, names[UPPER])

    def recalibrate(
        self,
        *,
        level: float | None = None,
        side: str | None = None,
        confidence: float | None = KEEP,
        pointwise: bool | None = None,
        by: int | str | None = KEEP,
        design_distribution: Any = KEEP,
        service_distribution: Any = KEEP,
    ) -> FieldBandResult:
        """Return the same fit under another promise. The options that are not given are kept.

        Parameters
        ----------
        level : float, optional
            The coverage.
        side : {"both", "lower", "upper"}, optional
            Which bounds the level applies to.
        confidence : float or None, optional
            The probability that this very band covers the level. It needs a split.
        pointwise : bool, optional
            Cover each node separately, not whole fields.
        by : str, int or None, optional
            A categorical input, within each of whose categories the level is to hold.
        design_distribution, service_distribution : ot.Distribution or None, optional
            The laws of the inputs in the design and in service. They need a split.

        Returns
        -------
        FieldBandResult
            A new result that shares this one's models.
        """
        given = {"level": level, "side": side, "simultaneous": None if pointwise is None else not pointwise}
        return self._recalibrated(given, confidence, by, design_distribution, service_distribution)

    def _derived(self, name: str, X: Any, level: float | None, component: Component, quantity: Any) -> ot.Sample:
        predictor, x = self.predictor.at(level), self._watched(X).values
        values = derived.bounded(predictor, x, self._component(component), quantity)
        return to_sample(values, [f"{name}_lower", name, f"{name}_upper"])

    def computeMaximum(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the largest value over the nodes.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Sample of shape (m, 3)
            The lower bound, the estimate and the upper bound.
        """
        return self._derived("maximum", X, level, component, lambda fields: fields.max(axis=-1))

    def computeMinimum(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the smallest value over the nodes.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Sample of shape (m, 3)
            The lower bound, the estimate and the upper bound.
        """
        return self._derived("minimum", X, level, component, lambda fields: fields.min(axis=-1))

    def computeIntegral(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the integral over the mesh, of the field that is linear between its nodes.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Sample of shape (m, 3)
            The lower bound, the estimate and the upper bound.
        """
        return self._derived("integral", X, level, component, derived.integral(self._mesh, is_mean=False))

    def computeAverage(self, X: Any, level: float | None = None, *, component: Component = None) -> ot.Sample:
        """Bound the integral divided by the mesh's length, area or volume.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Sample of shape (m, 3)
            The lower bound, the estimate and the upper bound.
        """
        return self._derived("average", X, level, component, derived.integral(self._mesh, is_mean=True))

    def computeFirstPassage(
        self, X: Any, limit: float, level: float | None = None, *, fails: str = "above", component: Component = None
    ) -> ot.Sample:
        """Bound the first time that a curve passes a threshold. It is infinite if the curve never does.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        limit : float
            The threshold.
        level : float, optional
            The coverage. By default the band's.
        fails : {"above", "below"}
            The side of the threshold that the curve passes to.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Sample of shape (m, 3)
            The lower bound, the estimate and the upper bound.
        """
        return self._derived("passage", X, level, component, derived.first_passage(self._mesh, limit, fails))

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

        Parameters
        ----------
        threshold : float
            In the component's units.
        distribution : ot.Distribution
            The law of the inputs. The rigorous bounds need runs drawn from it.
        fails : {"above", "below"}
            The side of the threshold on which a run fails.
        component : int or str, optional
            Needed if there are several.
        confidence : float
            That of the rigorous bounds.
        size : int
            The number of Monte Carlo points.
        seed : int
            Fixes those points.

        Returns
        -------
        Propagation
            The estimate, its bracket and its rigorous bound.
        """
        extreme = Extreme(self.predictor, self._component(component), failing_sign(threshold, fails))
        return self._study(extreme, distribution, confidence, size, seed).failure_probability(threshold)

    def draw(
        self, point: Any, truth: Any = None, level: float | None = None, *, component: Component = None
    ) -> ot.Graph | ot.GridLayout:
        """Draw the band at one point.

        Parameters
        ----------
        point : array_like of shape (d,)
            The point.
        truth : ot.Field or array_like of shape (nodes,) or (nodes, components), optional
            The simulator's field there.
        level : float, optional
            The coverage. By default the band's.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Graph or ot.GridLayout
            A curve in its band or, on a 2-d mesh, maps of the mean, the width and the misses.
        """
        x, predictor, place = self._watched(point).values, self.predictor.at(level), self._component(component)
        response = predictor.design.response
        if len(x) != 1:
            raise ValueError(f"a band is drawn at one point; got {len(x)}")
        if truth is not None:
            truth = np.asarray(truth.getValues() if isinstance(truth, ot.Field) else truth, float)
            if truth.size != np.prod(shape := (response.nodes, len(response.names))):
                raise ValueError(f"truth must be one field of {shape} nodes and components; got {truth.shape}")
            truth = truth.reshape(shape)[:, place]
        lower, upper = predictor.bounds(x)
        bounds = response.shaped(np.vstack([lower, predictor.mean(x), upper]))[..., place]
        return grid(band_graphs(self._mesh, response.names[place], predictor.promise, bounds, truth))


def _unpickled(content: bytes, users_objects: dict[str, Any]) -> FieldBandResult:
    return FieldBandResult(*band_from_bytes(content, users_objects))
