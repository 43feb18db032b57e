"""Checking a band against runs that it did not see."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.table import position
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.reporting import validation_graphs as drawing
from uqbands.reporting.graphs import grid
from uqbands.reporting.record import About, validation_record
from uqbands.storage.atomic import PathLike
from uqbands.validation.held_out import HeldOut
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import Verdict, verdicts_on, worst_of

from .algorithm import with_seen_inputs
from .fields.result import FieldBandResult
from .fields.validation import FieldBandValidation
from .result import BandResult
from .samples import to_sample


class BandValidation:
    """Coverage and quality of a band, with a verdict, graphs and a report.

    The ``compute`` methods return one value for each output. The ``draw`` methods take an output's number or name.

    Parameters
    ----------
    result : BandResult
        A `FieldBandResult` gives a `FieldBandValidation`.
    X, Y : ot.Sample, array or DataFrame, optional
        Test runs. Those at inputs that the fit has seen are left out, beyond what chance explains. Without test runs
        the whole fit is repeated in an outer cross-validation, and the figures are marked approximate.
    level : float, optional
        By default the result's.
    groups, standard_errors, failed, drop_failed, n_jobs, progress
        As in `BandAlgorithm`. The groups, errors and crash codes are those of the test runs.
    """

    def __new__(cls, result: Any = None, *runs: Any, **options: Any) -> Any:
        return (
            FieldBandValidation(result, *runs, **options)
            if isinstance(result, FieldBandResult)
            else super().__new__(cls)
        )

    def __init__(
        self,
        result: BandResult,
        X: Any = None,
        Y: Any = None,
        *,
        level: float | None = None,
        groups: Any = None,
        standard_errors: Any = None,
        failed: Any = None,
        drop_failed: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(result, BandResult):
            raise ValueError(
                f"BandValidation takes the result of BandAlgorithm.getResult(); got a {type(result).__name__}"
            )
        if (X is None) != (Y is None):
            raise ValueError("give both the test inputs and the test outputs, or neither")
        if X is None and any(own is not None for own in (groups, standard_errors, failed)):
            raise ValueError(
                "groups=, standard_errors= and failed= are the test runs': a cross-validation keeps those of the fit"
            )
        check_jobs(n_jobs)
        self._predictor, self._guarantee = result.predictor.at(level), result.getGuarantee(level)
        band, self._design, self._promise = self._predictor.band, self._predictor.design, self._predictor.promise
        if X is not None:
            band.design.check_errors_given(standard_errors, "test")
            inputs, outputs = band.design.like(X, Y, "test")
            design = with_seen_inputs(band.design, band.recipe, inputs.values[~inputs.failed()])
            self.held_out = HeldOut.from_test_runs(
                design, inputs, outputs, groups, standard_errors, drop_failed, failed
            ).predicted_by(self._predictor)
        else:
            with workers(n_jobs, progress):
                self.held_out = HeldOut.from_outer_folds(band.design, band.recipe, self._promise, band.plan)
        self.metrics = [OutputMetrics(self.held_out, self._promise, output) for output in range(len(band.outputs))]

    def __repr__(self) -> str:
        return repr(self.getVerdict())

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._design.output_names

    def _each(self, metric: Callable[[OutputMetrics], float]) -> ot.Point:
        return ot.Point([metric(own) for own in self.metrics])

    def _of(self, output: int | str) -> tuple[OutputMetrics, str]:
        place = position(output, self._design.output_names)
        return self.metrics[place], self._design.output_names[place]

    def isApproximate(self) -> bool:
        """Tell whether the figures come from cross-validation."""
        return self.held_out.outer_folds > 0

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        """One for each output and, for a simultaneous band, a last one for all at once."""
        return verdicts_on(self._predictor, self._guarantee, self.metrics)

    def getVerdict(self, output: int | str | None = None) -> Verdict:
        """Return an output's verdict or, by default, the worst of all."""
        if output is not None:
            return self._verdicts[self._of(output)[0].output]
        return worst_of(self._verdicts[::-1] if self._promise.simultaneous else self._verdicts)

    def computeCoverage(self) -> ot.Point:
        """Return the share of the runs inside the band. The runs of a group weigh as one."""
        return self._each(OutputMetrics.coverage)

    def computeSimultaneousCoverage(self) -> float:
        """Return the share of the runs inside the band on every output."""
        hits, trials = self.held_out.hits(self.held_out.all_inside)
        return hits / trials

    def computeCoverageInterval(self, confidence: float = 0.95) -> ot.Interval:
        """Return Clopper and Pearson's exact interval for the coverage."""
        return ot.Interval(*np.transpose([own.coverage_interval(confidence) for own in self.metrics]).tolist())

    def computeQ2(self) -> ot.Point:
        """Return the share of the output's variance that the mean predicts."""
        return self._each(OutputMetrics.q2)

    def computeRMSE(self) -> ot.Point:
        """Return the mean's root mean squared error."""
        return self._each(OutputMetrics.rmse)

    def computeLargestError(self) -> ot.Point:
        """Return the mean's largest absolute error."""
        return self._each(OutputMetrics.largest_error)

    def computeMeanWidth(self) -> ot.Point:
        """Return the mean width; for a one-sided band, from the mean to the bound."""
        return self._each(OutputMetrics.width)

    def computeIntervalScore(self) -> ot.Point:
        """Return the mean width plus ``2/(1 − level)`` times the mean miss. Lower is better."""
        return self._each(OutputMetrics.interval_score)

    def computeECE(self) -> ot.Point:
        """Return the expected calibration error of the conformalised quantiles 0.01 to 0.99."""
        return self._each(OutputMetrics.ece)

    def computeWorstSetCoverage(self) -> ot.Point:
        """Return the lowest coverage among ten neighbourhoods, each a tenth of the runs."""
        return self._each(OutputMetrics.worst_set_coverage)

    def computeHSIC(self) -> ot.Point:
        """Return how much the errors depend on the width, from 0 to 1. An adaptive band scores higher."""
        return self._each(OutputMetrics.hsic)

    def computeCoverageAlongInput(self, column: int | str, output: int | str = 0) -> ot.Sample:
        """Return the coverage, with its 95% interval, in bins of one input or in its categories."""
        place = position(column, self._design.input_names, "input")
        return _bins_sample(self._of(output)[0].along_input(place, place in self._design.categories))

    def computeTailCoverage(self, output: int | str = 0) -> ot.Sample:
        """Return the coverage in bins of the observed output, from its lowest tenth to its highest."""
        return _bins_sample(self._of(output)[0].along_output())

    def drawCoverage(self) -> ot.Graph:
        """Draw each output's coverage and its interval against the level."""
        return drawing.coverage(self.metrics)

    def drawValidation(self, output: int | str = 0) -> ot.Graph:
        """Draw the predictions against the runs, with Q²."""
        return drawing.predictions(*self._of(output))

    def drawWidth(self, output: int | str = 0) -> ot.Graph:
        """Draw the errors inside the band, from its narrowest to its widest."""
        return drawing.widths(*self._of(output))

    def drawIntervalScore(self, output: int | str = 0) -> ot.Graph:
        """Draw each run's interval score and width, sorted by score."""
        return drawing.scores(*self._of(output))

    def drawCalibrationCurve(self, output: int | str = 0) -> ot.Graph:
        """Draw the share of the runs under each quantile, with the ECE."""
        return drawing.calibration(*self._of(output))

    def drawWorstSetCoverage(self, output: int | str = 0) -> ot.Graph:
        """Draw the coverage of each neighbourhood."""
        return drawing.neighbourhoods(*self._of(output))

    def drawHSIC(self, output: int | str = 0) -> ot.Graph:
        """Draw the errors against the width, with their HSIC."""
        return drawing.dependence(*self._of(output))

    def drawCoverageAlongInput(self, column: int | str = 0, output: int | str = 0) -> ot.Graph:
        """Draw the coverage in bins of one input or in its categories."""
        place = position(column, self._design.input_names, "input")
        bins = self._of(output)[0].along_input(place, place in self._design.categories)
        return drawing.along_input(bins, self._design.inputs[place], self._promise.level)

    def drawTailCoverage(self, output: int | str = 0) -> ot.Graph:
        """Draw the coverage in bins of the observed output."""
        metrics, name = self._of(output)
        return drawing.binned(metrics.along_output(), f"{name}, observed", self._promise.level)

    def draw(self, output: int | str = 0) -> ot.GridLayout:
        """Draw the main graphs of one output together."""
        views = (self.drawValidation, self.drawWidth, self.drawCalibrationCurve, self.drawTailCoverage)
        return grid([view(output) for view in views])

    def getFigures(self) -> dict[str, Any]:
        """Return all that the report says, as plain data that `json` can write."""
        return validation_record(self._predictor, self._guarantee, self.metrics, self._verdicts, self.getVerdict())

    def writeFigures(self, path: PathLike) -> None:
        """Write `getFigures` as JSON."""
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

        Its head names the `study`, the `data` file, and the `simulator` with its version.
        """
        from uqbands.reporting.report import write_report

        write_report(path, self.getFigures(), self._predictor, self.metrics, About(title, study, data, simulator))


def _bins_sample(bins: list[dict[str, Any]]) -> ot.Sample:
    values = np.array([[row["from"], row["to"], row["runs"], row["coverage"], *row["interval"]] for row in bins])
    return to_sample(values, ["from", "to", "runs", "coverage", "coverage_lower", "coverage_upper"])
