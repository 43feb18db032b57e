"""Checking a band on a field against runs that it did not see."""

from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.table import meant_output, with_text
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.plugin.samples import to_sample
from uqbands.reporting import fields as drawing
from uqbands.reporting.graphs import grid
from uqbands.reporting.record import About, field_record
from uqbands.storage.atomic import PathLike
from uqbands.validation.fields import HeldOutFields
from uqbands.validation.held_out import HeldOut
from uqbands.validation.verdict import Verdict

from .meshes import further_curves
from .result import Component, FieldBandResult


class FieldBandValidation:
    """Whole-field coverage, coverage along the nodes and the worst curves, with a verdict and a report.

    The parameters are those of `BandValidation`, with fields as `Y`.
    """

    def __init__(
        self,
        result: FieldBandResult,
        X: Any = None,
        Y: Any = None,
        *,
        level: float | None = None,
        groups: Any = None,
        failed: Any = None,
        drop_failed: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        if (X is None) != (Y is None) or (X is None and (groups is not None or failed is not None)):
            raise ValueError("give both the test inputs and the test fields, with any groups or codes, or none of them")
        check_jobs(n_jobs)
        predictor, self._result, self._guarantee = result.predictor.at(level), result, result.getGuarantee(level)
        if X is None:
            with workers(n_jobs, progress):
                self.fields = HeldOutFields.from_outer_folds(predictor)
        else:
            inputs = predictor.design.matched(with_text(X, "the test inputs"))
            curves, numbers, doubt = further_curves(Y, predictor.curves, inputs, failed, drop_failed)
            held_out = HeldOut.from_test_runs(predictor.design, inputs, numbers, groups, None, drop_failed)
            self.fields = HeldOutFields.from_test_runs(predictor, replace(held_out, doubt=doubt), curves)

    def __repr__(self) -> str:
        return repr(self.getVerdict())

    def _component(self, component: Component) -> int:
        return meant_output(component, self.fields.predictor.curves.components, "component")

    def isApproximate(self) -> bool:
        """Tell whether the figures come from cross-validation."""
        return self.fields.held_out.outer_folds > 0

    def getVerdict(self) -> Verdict:
        """Judge the coverage of whole fields or, for a pointwise band, the mean over the nodes."""
        return self.fields.verdict(self._guarantee)

    def computeCoverage(self) -> float:
        """Return the share of the fields that lie wholly inside the band."""
        hits, trials = self.fields.whole_hits()
        return hits / trials

    def computeCoverageInterval(self, confidence: float = 0.95) -> ot.Interval:
        """Return Clopper and Pearson's exact interval for that share."""
        return ot.Interval(*self.fields.coverage_interval(confidence))

    def computeCoverageAlongNodes(self) -> ot.Field:
        """Return each node's coverage."""
        return ot.Field(
            self._result.getMesh(), to_sample(self.fields.along_nodes(), self.fields.predictor.curves.components)
        )

    def computeMeanWidth(self) -> ot.Point:
        """Return each component's mean width, over the runs and the nodes."""
        return ot.Point(self.fields.widths.mean(axis=(0, 1)))

    def computeQ2(self) -> ot.Point:
        """Return the share of each component's variance that the mean predicts."""
        return ot.Point(self.fields.q2())

    def getWorstRuns(self, count: int = 3, component: Component = None) -> ot.Indices:
        """Return the rows of the fields that lie farthest outside the band, or nearest to leaving it."""
        return ot.Indices(
            np.take(self.fields.held_out.runs.rows, self.fields.worst(self._component(component))[:count]).tolist()
        )

    def drawCoverageAlongNodes(self, component: Component = None) -> ot.Graph | ot.GridLayout:
        """Draw the coverage and the mean width at each node."""
        return grid(drawing.along_nodes(self.fields, self._component(component)))

    def drawWorstCurves(self, count: int = 3, component: Component = None) -> ot.Graph | ot.GridLayout:
        """Draw those fields in their bands."""
        return grid(drawing.worst_curves(self.fields, self._component(component), count))

    def getFigures(self) -> dict[str, Any]:
        """Return all that the report says, as plain data that `json` can write."""
        return field_record(self.fields, self._guarantee)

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
        """Write one self-contained HTML page, which opens with the verdict and the guarantee."""
        from uqbands.reporting.report import write_field_report

        write_field_report(path, self.getFigures(), self.fields, About(title, study, data, simulator))
