"""The validation of a band on a field."""

from typing import Any

import numpy as np
import openturns as ot

from uqbands.metrics import coverage_interval
from uqbands.plugin.base.validation import Validation
from uqbands.plugin.samples import to_sample
from uqbands.reporting.fields import along_nodes, worst_curves
from uqbands.reporting.graphs import grid
from uqbands.validation.output_metrics import OutputMetrics

from .meshes import to_mesh
from .result import Component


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
    Y : ot.ProcessSample, array or list of runs, optional
        Their fields, in a form that `FieldBandAlgorithm` takes. Curves with their own times are read at the band's.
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
    """

    @property
    def _mesh(self) -> Any:
        if self._design.response.mesh is None:
            raise ValueError("this band is not on a field, so it has no nodes: use uqbands.BandValidation")
        return self._design.response.mesh

    def _component(self, component: Component) -> tuple[OutputMetrics, str]:
        return self._of(self._design.response.meant(component))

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
        return ot.Field(to_mesh(self._mesh), to_sample(self._mesh.with_masked(values), self.output_names))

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
