"""The validation of a band on scalar outputs."""

from functools import wraps
from typing import Any

import numpy as np
import openturns as ot

from uqbands.reporting import validation_graphs as drawing
from uqbands.reporting.graphs import grid
from uqbands.validation.output_metrics import OutputMetrics

from .base.validation import Validation, bins_sample
from .fields.result import FieldBandResult
from .fields.validation import FieldBandValidation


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
    distribution : ot.Distribution or Laws, optional
        The inputs' laws, for the report. By default, any that the band's study was given.
    simulator : ExternalCode or str, optional
        What made the test runs. The verdict says so if the band's runs were made by another.
    n_jobs : int, optional
        The number of worker processes for a cross-validation. By default, threads share each fit.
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
        return bins_sample(self._of(output)[0].along_output())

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
