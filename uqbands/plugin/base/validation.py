"""Checking a band against runs that it did not see, whatever its response."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.predictor import Predictor
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.provenance import Provenance
from uqbands.data.runs import Batch
from uqbands.data.table import position
from uqbands.front_end import option
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.plugin.algorithm import with_seen_inputs
from uqbands.plugin.base.result import CalibratedBand
from uqbands.plugin.fields.reading import further_fields
from uqbands.plugin.laws.wording import laws_in_words
from uqbands.plugin.samples import to_sample
from uqbands.plugin.studies.population import under
from uqbands.plugin.studies.sensitivity import Sensitivity
from uqbands.reporting import validation_graphs as drawing
from uqbands.reporting.record import About, laws_record, strays_from, validation_record
from uqbands.storage.guard import PathLike
from uqbands.validation.held_out import HeldOut
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import Verdict, verdicts_on, worst_of

_STRAYS = "They do not follow the inputs' laws: validate on runs drawn from those, or state their own laws in {}."


def _under_its_laws(predictor: Predictor, distribution: Any) -> Predictor:
    """A band that is weighted for service knows the law of its runs, even if nobody has stated it."""
    band, design = predictor.band, predictor.design
    if distribution is None and not design.provenance.dependence:
        distribution = getattr(predictor.promise.service, "design_law", None)
    if distribution is None:
        return predictor
    return Predictor(replace(band, design=under(design, distribution, band.recipe.seed)), predictor.promise)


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
        distribution: Any = None,
        simulator: Any = None,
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
        self._predictor = _under_its_laws(self._predictor, distribution)
        self._simulators = tuple(map(str, simulator if isinstance(simulator, list) else filter(None, [simulator])))
        band, self._design, self._promise = self._predictor.band, self._predictor.design, self._predictor.promise
        self.output_names = band.design.output_names
        if X is None:
            with workers(n_jobs, progress):
                self.held_out = HeldOut.from_outer_folds(band.design, band.recipe, self._promise, band.plan)
        else:
            band.design.check_errors_given(standard_errors, "test")
            if band.design.response.mesh is not None:
                codes = band.design.crash_codes if failed is None else CrashCodes.stated(failed, len(self.output_names))
                Y = further_fields(X, Y, band.design.response, "test", codes)
            inputs, outputs = band.design.like(X, Y, "test")
            seen = with_seen_inputs(band.design, band.recipe, inputs.values[~inputs.failed()])
            batch = Batch(inputs, outputs, drop_failed, groups, standard_errors, design)
            self.held_out = HeldOut.from_test_runs(self._predictor, seen, batch, failed)
            if self._promise.service is None and strays_from(band, inputs.values):
                self.held_out = replace(
                    self.held_out, doubt=self.held_out.doubt or _STRAYS.format(option("distribution="))
                )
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
        return verdicts_on(self._predictor, self._guarantee, self.metrics, self._simulators)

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
        order = np.argsort([metrics.coverage() for metrics in self.metrics], kind="stable")
        return worst_of([*self._verdicts[len(order) :], *(self._verdicts[place] for place in order)])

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
        return bins_sample(self._along_input(column, output)[0])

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
        record = validation_record(self._predictor, self._guarantee, self.metrics, self._verdicts, self.getVerdict())
        design, served = self._design, getattr(self._promise.service, "service_law", None)
        service = None if served is None else Provenance(*laws_in_words(served, design.input_names))
        record["service_laws"] = service and laws_record(service, design.input_names, design.units)
        record["validation"]["simulators"] = list(self._simulators)
        return record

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
        simulator: Any = None,
        sensitivity: Any = (),
    ) -> None:
        """Write one self-contained HTML page, which opens with the verdict and the guarantee.

        Parameters
        ----------
        path : str or path-like
            The file.
        title : str, optional
            The page's title.
        study, data : str, optional
            For the page's head: the study, and the data file.
        simulator : str or ExternalCode, optional
            The simulator with its version, which is shown beside any that the band has recorded.
        sensitivity : SobolIndices or ShapleyEffects, or a list of these, optional
            Analyses of this band, which each get a section.
        """
        from uqbands.reporting.report import write_report

        given = list(sensitivity) if isinstance(sensitivity, list | tuple) else [sensitivity]
        analyses = [own.analysis for own in given if isinstance(own, Sensitivity)]
        figures = self.getFigures()
        if len(analyses) < len(given) or any(own.record()["sha256"] != figures["design"]["sha256"] for own in analyses):
            raise ValueError("sensitivity= takes this band's own Sobol' indices or Shapley effects")
        write_report(path, figures, self._predictor, self.metrics, About(title, study, data, simulator), analyses)


def bins_sample(bins: list[dict[str, Any]]) -> ot.Sample:
    values = np.array([[row["from"], row["to"], row["runs"], row["coverage"], *row["interval"]] for row in bins])
    return to_sample(values, ["from", "to", "runs", "coverage", "coverage_lower", "coverage_upper"])
