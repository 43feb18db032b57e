"""Checking a band against runs that it did not see: what every response offers, then scalar outputs, then fields."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.runs import Batch
from uqbands.data.table import chosen_output, position
from uqbands.metrics import coverage_interval
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.reporting import validation_graphs as drawing
from uqbands.reporting.fields import along_nodes, worst_curves
from uqbands.reporting.graphs import grid
from uqbands.reporting.record import About, validation_record
from uqbands.storage.guard import PathLike
from uqbands.validation.held_out import HeldOut
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import Verdict, verdicts_on, worst_of

from .algorithm import with_seen_inputs
from .fields.meshes import further_fields, to_mesh
from .fields.result import Component, FieldBandResult
from .result import CalibratedBand
from .samples import to_sample


class Validation:
    """What a validation offers whatever the response is. A field's outputs are its components."""

    def __init__(
        self,
        result: CalibratedBand,
        X: Any = None,
        Y: Any = None,
        *,
        level: float | None = None,
        groups: Any = None,
        standard_errors: Any = None,
        design: str = "auto",
        failed: Any = None,
        drop_failed: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(result, CalibratedBand):
            raise ValueError(
                f"a validation takes the result of BandAlgorithm.getResult(); got a {type(result).__name__}"
            )
        if (X is None) != (Y is None):
            raise ValueError("give both the test inputs and the test outputs, or neither")
        if X is None and (design != "auto" or any(given is not None for given in (groups, standard_errors, failed))):
            raise ValueError(
                "groups=, standard_errors=, design= and failed= are the test runs': a cross-validation keeps those of "
                "the fit"
            )
        check_jobs(n_jobs)
        self._predictor, self._guarantee = result.predictor.at(level), result.getGuarantee(level)
        band, self._design, self._promise = self._predictor.band, self._predictor.design, self._predictor.promise
        self.output_names = band.design.output_names
        if X is None:
            with workers(n_jobs, progress):
                self.held_out = HeldOut.from_outer_folds(band.design, band.recipe, self._promise, band.plan)
        else:
            band.design.check_errors_given(standard_errors, "test")
            if (mesh := band.design.response.mesh) is not None:
                Y = further_fields(X, Y, mesh, self.output_names, "test")
            inputs, outputs = band.design.like(X, Y, "test")
            seen = with_seen_inputs(band.design, band.recipe, inputs.values[~inputs.failed()])
            batch = Batch(inputs, outputs, drop_failed, groups, standard_errors, design)
            self.held_out = HeldOut.from_test_runs(self._predictor, seen, batch, failed)
        self.metrics = [OutputMetrics(self.held_out, self._promise, place) for place in range(len(self.output_names))]

    def __repr__(self) -> str:
        return repr(self.getVerdict())

    def _each(self, metric: Callable[[OutputMetrics], float]) -> ot.Point:
        return ot.Point(list(map(metric, self.metrics)))

    def _of(self, output: int | str) -> tuple[OutputMetrics, str]:
        place = position(output, self.output_names)
        return self.metrics[place], self.output_names[place]

    def _along_input(self, column: int | str, output: int | str) -> tuple[list[dict[str, Any]], Any]:
        place = position(column, self._design.input_names, "input")
        return self._of(output)[0].along_input(place, place in self._design.categories), self._design.inputs[place]

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        """One for each output and, for a simultaneous band, a last one for all at once."""
        return verdicts_on(self._predictor, self._guarantee, self.metrics)

    def isApproximate(self) -> bool:
        """Tell whether the figures come from cross-validation.

        Returns
        -------
        bool
            False if they come from test runs.
        """
        return self.held_out.outer_folds > 0

    def getVerdict(self, output: int | str | None = None) -> Verdict:
        """Judge whether the runs bear the band out.

        Parameters
        ----------
        output : int or str, optional
            An output's number or name. By default the verdict is the worst of all.

        Returns
        -------
        Verdict
            It prints as plain sentences, and is true only if the band holds.
        """
        if output is not None:
            return self._verdicts[self._of(output)[0].output]
        return worst_of(self._verdicts[::-1] if self._promise.simultaneous else self._verdicts)

    def computeSimultaneousCoverage(self) -> float:
        """Return the share of the runs that lie inside the band on every output, and at every node of a field.

        Returns
        -------
        float
            The runs of a group weigh as one.
        """
        hits, trials = self.held_out.hits(self.held_out.all_inside)
        return hits / trials

    def computeQ2(self) -> ot.Point:
        """Return the share of the variance that the mean predicts.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.q2)

    def computeRMSE(self) -> ot.Point:
        """Return the mean's root mean squared error.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.rmse)

    def computeLargestError(self) -> ot.Point:
        """Return the mean's largest absolute error.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.largest_error)

    def computeMeanWidth(self) -> ot.Point:
        """Return the mean width; for a one-sided band, from the mean to the bound.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.width)

    def computeIntervalScore(self) -> ot.Point:
        """Return the mean width plus ``2/(1 − level)`` times the mean miss. Lower is better.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.interval_score)

    def computeCoverageAlongInput(self, column: int | str, output: int | str = 0) -> ot.Sample:
        """Return the coverage in bins of one input, or in its categories.

        Parameters
        ----------
        column : int or str
            An input's number or name.
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Sample of shape (bins, 6)
            Each bin's two ends, its number of runs, its coverage, and the 95% interval of that.
        """
        return _bins_sample(self._along_input(column, output)[0])

    def drawCoverageAlongInput(self, column: int | str = 0, output: int | str = 0) -> ot.Graph:
        """Draw the coverage in bins of one input, or in its categories.

        Parameters
        ----------
        column : int or str
            An input's number or name.
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.along_input(*self._along_input(column, output), self._promise.level)

    def getFigures(self) -> dict[str, Any]:
        """Return all that the report says.

        Returns
        -------
        dict
            Plain data that `json` can write.
        """
        return validation_record(self._predictor, self._guarantee, self.metrics, self._verdicts, self.getVerdict())

    def writeFigures(self, path: PathLike) -> None:
        """Write `getFigures` as JSON.

        Parameters
        ----------
        path : str or path-like
            The file.
        """
        from uqbands.reporting.report import write_json

        write_json(path, self.getFigures())

    def writeReport(
        self,
        path: PathLike,
        title: str | None = None,
        *,
        study: str | None = None,
        data: Any = None,
        simulator: str | None = None,
    ) -> None:
        """Write one self-contained HTML page, which opens with the verdict and the guarantee.

        Parameters
        ----------
        path : str or path-like
            The file.
        title : str, optional
            The page's title.
        study, data, simulator : str, optional
            For the page's head: the study, the data file, and the simulator with its version.
        """
        from uqbands.reporting.report import write_report

        write_report(path, self.getFigures(), self._predictor, self.metrics, About(title, study, data, simulator))


class BandValidation(Validation):
    """Coverage and quality of a band, with a verdict, graphs and a report.

    Parameters
    ----------
    result : BandResult
        The band. A `FieldBandResult` gives a `FieldBandValidation`.
    X : ot.Sample, array or DataFrame of shape (m, d), optional
        The inputs of test runs. Runs at inputs that the fit has seen are left out, beyond what chance explains. Without
        test runs the whole fit is repeated in an outer cross-validation, and the figures are marked approximate.
    Y : ot.Sample, array or DataFrame of shape (m, outputs), optional
        Their outputs.
    level : float, optional
        The coverage. By default the result's.
    groups : array_like of shape (m,), optional
        A label for each test run. Runs with equal labels count as one.
    standard_errors : float or array_like, optional
        Those of the test runs, which are needed if the band's runs had some.
    design : {"auto", "random", "grid", "adaptive"}
        How the test runs were chosen. By default that is found from X.
    failed : float or sequence of float, optional
        The outputs that mark a crashed test run. By default the band's, and any that the test runs reveal.
    drop_failed : bool
        Leave out test runs with NaN or infinite values, which are otherwise an error.
    n_jobs : int, optional
        The number of worker processes for a cross-validation.
    progress : bool, optional
        Show a progress bar.

    Examples
    --------
    >>> import numpy as np
    >>> import uqbands
    >>> generator = np.random.default_rng(0)
    >>> x = generator.uniform(size=700)
    >>> y = np.sin(5 * x) + 0.1 * generator.normal(size=700)
    >>> algorithm = uqbands.BandAlgorithm(x[:200], y[:200], calibration=uqbands.Split(0.7))
    >>> algorithm.run()
    >>> check = uqbands.BandValidation(algorithm.getResult(), x[200:], y[200:])
    >>> print(f"{check.computeRMSE()[0]:.1f}", check.isApproximate())
    0.1 False
    """

    @wraps(Validation.__init__)  # type: ignore[misc]  # so that help shows the parameters
    def __new__(cls, result: Any = None, *runs: Any, **options: Any) -> Any:
        is_field = isinstance(result, FieldBandResult)
        return FieldBandValidation(result, *runs, **options) if is_field else super().__new__(cls)

    def computeCoverage(self) -> ot.Point:
        """Return the share of the runs inside the band. The runs of a group weigh as one.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.coverage)

    def computeCoverageInterval(self, confidence: float = 0.95) -> ot.Interval:
        """Return Clopper and Pearson's exact interval for the coverage.

        Parameters
        ----------
        confidence : float
            That of the interval.

        Returns
        -------
        ot.Interval
            One dimension for each output.
        """
        return ot.Interval(*np.transpose([output.coverage_interval(confidence) for output in self.metrics]).tolist())

    def computeECE(self) -> ot.Point:
        """Return the expected calibration error of the conformalised quantiles 0.01 to 0.99.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.ece)

    def computeWorstSetCoverage(self) -> ot.Point:
        """Return the lowest coverage among ten neighbourhoods, each a tenth of the runs.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.worst_set_coverage)

    def computeHSIC(self) -> ot.Point:
        """Return how much the errors depend on the width, from 0 to 1. An adaptive band scores higher.

        Returns
        -------
        ot.Point
            One value for each output.
        """
        return self._each(OutputMetrics.hsic)

    def computeTailCoverage(self, output: int | str = 0) -> ot.Sample:
        """Return the coverage in bins of the observed output, from its lowest tenth to its highest.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Sample of shape (bins, 6)
            Each bin's two ends, its number of runs, its coverage, and the 95% interval of that.
        """
        return _bins_sample(self._of(output)[0].along_output())

    def drawCoverage(self) -> ot.Graph:
        """Draw each output's coverage and its interval against the level.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.coverage(self.metrics)

    def drawValidation(self, output: int | str = 0) -> ot.Graph:
        """Draw the predictions against the runs, with Q².

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.predictions(*self._of(output))

    def drawWidth(self, output: int | str = 0) -> ot.Graph:
        """Draw the errors inside the band, from its narrowest to its widest.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.widths(*self._of(output))

    def drawIntervalScore(self, output: int | str = 0) -> ot.Graph:
        """Draw each run's interval score and width, sorted by score.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.scores(*self._of(output))

    def drawCalibrationCurve(self, output: int | str = 0) -> ot.Graph:
        """Draw the share of the runs under each quantile, with the ECE.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.calibration(*self._of(output))

    def drawWorstSetCoverage(self, output: int | str = 0) -> ot.Graph:
        """Draw the coverage of each neighbourhood.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.neighbourhoods(*self._of(output))

    def drawHSIC(self, output: int | str = 0) -> ot.Graph:
        """Draw the errors against the width, with their HSIC.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        return drawing.dependence(*self._of(output))

    def drawTailCoverage(self, output: int | str = 0) -> ot.Graph:
        """Draw the coverage in bins of the observed output.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.Graph
            The graph.
        """
        metrics, name = self._of(output)
        return drawing.binned(metrics.along_output(), f"{name}, observed", self._promise.level)

    def draw(self, output: int | str = 0) -> ot.GridLayout:
        """Draw the main graphs of one output together.

        Parameters
        ----------
        output : int or str
            An output's number or name.

        Returns
        -------
        ot.GridLayout
            The predictions, the widths, the calibration curve and the coverage along the output.
        """
        views = (self.drawValidation, self.drawWidth, self.drawCalibrationCurve, self.drawTailCoverage)
        return grid([view(output) for view in views])


def _bins_sample(bins: list[dict[str, Any]]) -> ot.Sample:
    values = np.array([[row["from"], row["to"], row["runs"], row["coverage"], *row["interval"]] for row in bins])
    return to_sample(values, ["from", "to", "runs", "coverage", "coverage_lower", "coverage_upper"])


class FieldBandValidation(Validation):
    """The coverage of whole fields, the coverage along the nodes and the worst fields, with a verdict and a report.

    The outputs are the field's components, and each figure is pooled over the nodes. A pointwise band is judged by its
    average coverage over the nodes.

    Parameters
    ----------
    result : FieldBandResult
        The band.
    X : ot.Sample, array or DataFrame of shape (m, d), optional
        The inputs of test runs. Runs at inputs that the fit has seen are left out, beyond what chance explains. Without
        test runs the whole fit is repeated in an outer cross-validation, and the figures are marked approximate.
    Y : ot.ProcessSample, or array of shape (m, nodes) or (m, nodes, components), optional
        Their fields, on the band's mesh.
    level : float, optional
        The coverage. By default the result's.
    groups : array_like of shape (m,), optional
        A label for each test run. Runs with equal labels count as one.
    standard_errors : float or array_like, optional
        Those of the test runs, which are needed if the band's runs had some.
    design : {"auto", "random", "grid", "adaptive"}
        How the test runs were chosen. By default that is found from X.
    failed : float or sequence of float, optional
        The outputs that mark a crashed test run. By default the band's, and any that the test runs reveal.
    drop_failed : bool
        Leave out test runs with NaN or infinite values, which are otherwise an error.
    n_jobs : int, optional
        The number of worker processes for a cross-validation.
    progress : bool, optional
        Show a progress bar.
    """

    @property
    def _mesh(self) -> Any:
        if self._design.response.mesh is None:
            raise ValueError("this band is not on a field, so it has no nodes: use uqbands.BandValidation")
        return self._design.response.mesh

    def _component(self, component: Component) -> tuple[OutputMetrics, str]:
        return self._of(chosen_output(component, self.output_names, "component"))

    def computeCoverage(self) -> float:
        """Return the share of the fields that lie wholly inside the band.

        Returns
        -------
        float
            The runs of a group weigh as one.
        """
        return self.computeSimultaneousCoverage()

    def computeCoverageInterval(self, confidence: float = 0.95) -> ot.Interval:
        """Return Clopper and Pearson's exact interval for that share.

        Parameters
        ----------
        confidence : float
            That of the interval.

        Returns
        -------
        ot.Interval
            Of dimension 1.
        """
        return ot.Interval(*coverage_interval(*self.held_out.hits(self.held_out.all_inside), confidence))

    def computeCoverageAlongNodes(self) -> ot.Field:
        """Return the coverage at each node.

        Returns
        -------
        ot.Field
            On the band's mesh, with a value for each component.
        """
        values = np.column_stack([component.along_nodes() for component in self.metrics])
        return ot.Field(to_mesh(self._mesh), to_sample(values, self.output_names))

    def getWorstRuns(self, count: int = 3, component: Component = None) -> ot.Indices:
        """Return the runs whose fields lie farthest outside the band, or nearest to leaving it.

        Parameters
        ----------
        count : int
            How many runs.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.Indices
            Their row numbers, the worst first.
        """
        return ot.Indices(self.held_out.runs.rows[self._component(component)[0].worst_runs()[:count]].tolist())

    def drawCoverageAlongNodes(self, component: Component = None) -> ot.Graph | ot.GridLayout:
        """Draw the coverage and the mean width at each node.

        Parameters
        ----------
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.GridLayout
            Two curves or, on a 2-d mesh, two maps.
        """
        return grid(along_nodes(self._mesh, *self._component(component)))

    def drawWorstCurves(self, count: int = 3, component: Component = None) -> ot.Graph | ot.GridLayout:
        """Draw the worst fields in their bands.

        Parameters
        ----------
        count : int
            How many runs.
        component : int or str, optional
            Needed if there are several.

        Returns
        -------
        ot.GridLayout
            Curves or, on a 2-d mesh, maps.
        """
        return grid(worst_curves(self._mesh, *self._component(component), count))
