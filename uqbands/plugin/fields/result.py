"""A fitted band on a field."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.band import Band
from uqbands.conformal.cautions import DomainWatch
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import LOWER, UPPER, Promise
from uqbands.data.outputs import check_field_size, failing_sign
from uqbands.data.table import Table, as_table
from uqbands.fields import derived
from uqbands.numerics.arrays import Array
from uqbands.plugin.base.result import KEEP, CalibratedBand
from uqbands.plugin.functions import allow_interruption, finite, value_names
from uqbands.plugin.samples import to_sample
from uqbands.plugin.saving import band_bytes, band_from_bytes
from uqbands.reporting.fields import band_graphs, with_end
from uqbands.reporting.graphs import grid
from uqbands.storage.guard import PathLike
from uqbands.studies.extreme import Extreme
from uqbands.studies.propagation import Propagation
from uqbands.tables.solver_files import write_band_at

from .meshes import mesh_of, process_sample, to_mesh
from .reading import one_field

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
        return np.ascontiguousarray(self._result._on_whole_mesh(cells[0]))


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
        return self.predictor.design.response.meant(component)

    def _on_whole_mesh(self, cells: Array) -> Array:
        return self._mesh.with_masked(self.predictor.design.response.shaped(cells))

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
        self, X: Any, level: float | None = None, standard_errors: Any = None, *, times: Any = None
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
        times : array_like of shape (k,), optional
            Read a curve's band at these times, and not at its nodes. Between nodes it is interpolated, and allows for
            the error that interpolation made on the runs' own steps. Nothing is proven there.

        Returns
        -------
        lower, upper : ot.ProcessSample of m fields
            The side that a one-sided band leaves open is infinite, or at its physical limit. Masked nodes have NaN.
        """
        design, mesh, made = self.predictor.design, self._mesh, self._ot_mesh
        bounds = self._bounds(points := self._watched(X), level, standard_errors)
        if times is not None:
            mesh = mesh_of(Table((times := self._checked_times(times))[:, None], mesh.axes, "times"))
            check_field_size(len(points), len(times) * len(design.output_names), "points")
            bounds = derived.between_nodes(design.response, self.predictor.mean(points.values), bounds, times)
            made = to_mesh(mesh)
        lower, upper = (process_sample(mesh, bounds[side], value_names(design, side), made) for side in (LOWER, UPPER))
        return lower, upper

    def _checked_times(self, given: Any) -> Array:
        if (grid := self._mesh.times) is None:
            raise ValueError("times= is for a curve whose times rise, and this band is on another mesh")
        times = as_table(given, "times").matched(None, 1).finite().values[:, 0]
        if (beyond := (times < grid[0] - (slack := 1e-9 * np.ptp(grid))) | (times > grid[-1] + slack)).any():
            raise ValueError(f"the band goes from {grid[0]:g} to {grid[-1]:g}, so it has no time {times[beyond][0]:g}")
        return times.clip(grid[0], grid[-1])

    def computeEndTime(self, X: Any, level: float | None = None) -> ot.Sample:
        """Bound the time at which a run ends. It holds together with the curve's band, at the level.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (m, d)
            The points.
        level : float, optional
            The coverage. By default the band's.

        Returns
        -------
        ot.Sample of shape (m, 3)
            The lower bound, the estimate and the upper bound.

        Raises
        ------
        ValueError
            If none of the band's runs ended early.
        """
        if not self._mesh.has_end:
            raise ValueError("none of this band's runs ended early, so it has no end time")
        return self._derived("end", X, level, len(self.predictor.design.output_names) - 1, lambda ends: ends[..., 0])

    def writeFields(self, path: PathLike, point: Any, level: float | None = None) -> None:
        """Write the mean and the bounds at one point as a .vtu file, which ParaView opens. It needs meshio.

        Each component gives the arrays ``NAME_mean``, ``NAME_lower``, ``NAME_upper`` and ``NAME_width``.

        Parameters
        ----------
        path : str or path-like
            The file. It replaces an earlier file of bounds, and never a solver's.
        point : array_like of shape (d,)
            The point.
        level : float, optional
            The coverage. By default the band's.
        """
        if len(x := self._watched(point).values) != 1:
            raise ValueError(f"a file holds the band at one point; got {len(x)}")
        write_band_at(Path(path), self.predictor.at(level), x)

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

    def _integrated(self, name: str, X: Any, level: float | None, component: Component, is_mean: bool) -> ot.Sample:
        if not self._mesh.has_end:
            return self._derived(name, X, level, component, derived.integral(self._mesh, is_mean))
        if self._component(component) == len(self.predictor.design.output_names) - 1:
            raise ValueError(f"the end is a single time, and has no {name}: use computeEndTime")
        predictor, x = self.predictor.at(level), self._watched(X).values
        values = derived.integral_to_end(predictor, x, self._component(component), is_mean)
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
        """Bound the integral over the mesh, of the field that is linear between its nodes, up to a run's end.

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
        return self._integrated("integral", X, level, component, is_mean=False)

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
        return self._integrated("average", X, level, component, is_mean=True)

    def computeFirstPassage(
        self, X: Any, limit: float, level: float | None = None, *, fails: str = "above", component: Component = None
    ) -> ot.Sample:
        """Bound the first time that a curve passes a threshold. It is infinite if the curve never does.

        The bounds are times of nodes, and miss a passage that is over before the next node.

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
        found = self._derived("passage", X, level, component, derived.first_passage(self._mesh, limit, fails))
        return to_sample(derived.out_to_nodes(self._mesh, np.array(found)), found.getDescription())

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
        truth : ot.Field, array_like of shape (nodes,) or (nodes, components), or another form of a run, optional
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
        truth = None if truth is None else response.shaped(one_field(truth, response))[:, place]
        lower, upper = predictor.bounds(x)
        bounds = response.shaped(np.vstack([lower, predictor.mean(x), upper]))
        graphs = band_graphs(self._mesh, response.names[place], predictor.promise, bounds[..., place], truth)
        return grid([with_end(graphs[0], bounds[::2, 0, -1])] if self._mesh.has_end else graphs)


def _unpickled(content: bytes, users_objects: dict[str, Any]) -> FieldBandResult:
    return FieldBandResult(*band_from_bytes(content, users_objects))
